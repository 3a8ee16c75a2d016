// The cases of bench/refusals.mjs that need only small files, each of which must name its limit.
import { mkdirSync, truncateSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { cases } from "../../bench/refusal-cases.mjs";
import { runHere } from "../support/here.js";
import { scratchFolder } from "../support/scratch.js";

test.for(cases.filter(({ large, device }) => !large && device !== "webgpu"))("$name", async ({ make, says }) => {
  const folder = scratchFolder();
  const args = await make((name: string, content: string | Buffer | number) => {
    const file = join(folder, name);
    mkdirSync(dirname(file), { recursive: true });
    writeFileSync(file, typeof content === "number" ? "" : content);
    if (typeof content === "number") truncateSync(file, content);
  });
  expect((await runHere(folder, args)).refusal).toMatch(says);
});
