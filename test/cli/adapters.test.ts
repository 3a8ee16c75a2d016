// Listing adapters and choosing among them, with software drivers.
import { existsSync, readFileSync } from "node:fs";
import { delimiter } from "node:path";
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { Workspace } from "../support/cli.js";
import { refusalOf } from "../support/here.js";
import { describeWithTwoDrivers } from "../support/programs.js";
import { heartFiles } from "../support/runs.js";

const { VK_DRIVER_FILES: lavapipe, SCULL_TEST_PLAIN_ICD: swiftShader } = process.env;
const work = new Workspace(heartFiles);
afterEach(() => void vi.unstubAllEnvs());

test.each([
  ["doctor --adapter 0", "--adapter and --device cpu exclude each other"],
  ["time linear.yaml --trainers 2 --adapter 0,1", "--adapter and --device cpu exclude each other"],
  ["doctor --adapter 0,1", '--adapter: expected one number that scull doctor lists, found "0,1"'],
  ["time linear.yaml --adapter 0,", 'with commas between them, found "0,"'],
  ["time linear.yaml --device auto --adapter 0,1", "--adapter: expected at most one for each trainer (1), found 2"],
])("%s is refused", async (line, message) => {
  expect(await refusalOf(work, line)).toContain(message);
});

test("no process of a run on the CPU loads Dawn", async () => {
  const [spy, mark] = [work.path("spy.cjs"), work.path("loaded")];
  work.write(
    "spy.cjs",
    `const { dlopen } = process;
    process.dlopen = (module, file, ...rest) => {
      if (file.endsWith("dawn.node")) require("node:fs").writeFileSync(${JSON.stringify(mark)}, "");
      return dlopen(module, file, ...rest);
    };`,
  );
  vi.stubEnv("NODE_OPTIONS", `--require ${JSON.stringify(spy)}`);
  await work.scull("train linear.yaml --trainers 2 --out cpu").succeeds();
  expect(existsSync(mark)).toBe(false);
  await work.scull("time linear.yaml --device auto --adapter 99").fails(2);
  expect(existsSync(mark)).toBe(true);
});

describeWithTwoDrivers("with SwiftShader and lavapipe twice", () => {
  beforeEach(() => {
    work.write("again.json", readFileSync(lavapipe!));
    vi.stubEnv("VK_DRIVER_FILES", [lavapipe, work.path("again.json"), swiftShader].join(delimiter));
  });

  test("a missing adapter, or one behind its namesake, is refused with the list", async () => {
    const missing = await work.scull("time linear.yaml --device auto --trainers 2 --adapter 0,3").fails(2);
    expect(missing).toContain("--adapter: there is no adapter 3\nAdapters:\n  0: ");
    expect(missing).toMatch(/\d: SwiftShader.*, software\n/);
    const [, hidden] = /(\d): llvmpipe.*, software, cannot be chosen\n/.exec(missing)!;
    const refusal = await work.scull(`checkgrad linear.yaml --device auto --adapter ${hidden}`).fails(2);
    expect(refusal).toContain(`--adapter: adapter ${hidden} cannot be chosen`);
    expect(refusal).toContain("device-select layer");
  });
});
