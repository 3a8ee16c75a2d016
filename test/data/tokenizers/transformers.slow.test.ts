// Every supported stage of a tokenizer beside transformers, on random untidy text.

import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { expect, test } from "vitest";
import { describeWithPytorch } from "../../support/programs.js";
import { folder } from "../support.js";
import { expectAsRecorded, readRecorded } from "./recorded.js";

describeWithPytorch("transformers' tokenizers", () => {
  test("give the same ids, types and text", async () => {
    const file = join(folder, "recorded.json");
    execFileSync(process.env.SCULL_TEST_PYTORCH!, [join(import.meta.dirname, "record.py"), file, "400"]);
    const recorded = readRecorded(file);
    const failures: string[] = [];
    for (const name of Object.keys(recorded.cases))
      await expectAsRecorded(recorded, name).catch((error: Error & { actual?: unknown[]; expected: unknown[] }) => {
        const at = error.actual?.findIndex((one, i) => JSON.stringify(one) !== JSON.stringify(error.expected[i]));
        failures.push(
          `${name}: ${at === undefined ? error.message : JSON.stringify([error.actual![at], error.expected[at]])}`,
        );
      });
    expect(Object.keys(recorded.cases)).toHaveLength(30);
    expect(failures).toEqual([]);
  });
});
