#!/usr/bin/env node
// The `scull` command. It exits with 0; 2 for a wrong job, flag or data file; 1 for a run that failed, or
// output that could not be written.

import { UsageError } from "../files/index.js";
import { createParser } from "./parser.js";
import { exitOnSignals } from "./signals.js";
import { flushOutput, watchStandardOutput } from "./standard-output.js";

// Without a handler, a signal does nothing to process 1 of a container.
if (process.pid === 1) exitOnSignals();
watchStandardOutput();

try {
  await createParser(process.argv.slice(2)).parseAsync();
} catch (error) {
  const isBug = error instanceof TypeError || error instanceof ReferenceError;
  console.error(`scull: ${isBug ? error.stack : (error as Error).message}`);
  process.exitCode = error instanceof UsageError ? 2 : 1;
}
// A failed run may leave a step under way, so the process ends here, once its output is written.
await flushOutput();
process.exit();
