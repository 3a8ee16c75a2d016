// Every case ends with PyTorch's weights on the CPU.
import { readdirSync } from "node:fs";
import { describe, test } from "vitest";
import { CASES, expectParity } from "./support.js";

describe("on cpu", () => {
  test.for(readdirSync(CASES))("%s", (name) => expectParity(name, ["--device", "cpu"]));

  test("windows, with 3 trainers and 2 servers", () =>
    expectParity("windows", ["--device", "cpu", "--trainers", "3", "--pservers", "2"]));
});
