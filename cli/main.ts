#!/usr/bin/env node
// The `scull` command. It exits with 0; 2 for a wrong job, flag or data file; 1 for a run that failed.

import { UsageError } from "../trainer/index.js";
import { parserOf } from "./parser.js";
import { exitOnSignals } from "./signals.js";

exitOnSignals();

// A reader such as `head` may close the pipe. That ends a listing, but must not cost a run its training.
process.stdout.on("error", () => {});

try {
  await parserOf(process.argv.slice(2)).parseAsync();
} catch (error) {
  const isBug = error instanceof TypeError || error instanceof ReferenceError;
  console.error(`scull: ${isBug ? error.stack : (error as Error).message}`);
  process.exitCode = error instanceof UsageError ? 2 : 1;
}
// A failed run may leave a step under way, so the process ends here, once its output is written.
process.stdout.write("", () => process.stderr.write("", () => process.exit()));
