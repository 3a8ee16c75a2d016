#!/usr/bin/env node
// The `scull` command. It exits with 0; 2 for a wrong job, flag or data file; 1 for a run that failed.

import { createRequire } from "node:module";
import yargs from "yargs";
import { UsageError } from "../trainer/index.js";
import { checkgrad } from "./commands/checkgrad.js";
import { describe } from "./commands/describe.js";
import { doctor } from "./commands/doctor.js";
import { exportModel, importModel } from "./commands/exchange.js";
import { launch } from "./commands/launch.js";
import { predict, test } from "./commands/predict.js";
import { pserver } from "./commands/pserver.js";
import { status } from "./commands/status.js";
import { time, train } from "./commands/train.js";

const { version } = createRequire(import.meta.url)("../../package.json") as { version: string };

// A reader such as `head` may close the pipe. That ends a listing, but must not cost a run its training.
process.stdout.on("error", () => {});

try {
  await yargs(process.argv.slice(2))
    .scriptName("scull")
    .version(version)
    .locale("en")
    .parserConfiguration({ "greedy-arrays": false, "parse-positional-numbers": false, "dot-notation": false })
    .command(train)
    .command(time)
    .command(pserver)
    .command(status)
    .command(launch)
    .command(test)
    .command(predict)
    .command(exportModel)
    .command(importModel)
    .command(describe)
    .command(checkgrad)
    .command(doctor)
    .demandCommand(1, "name a command")
    .recommendCommands()
    .strict()
    .fail((message, error: Error | undefined) => {
      throw !error || error.name === "YError" ? new UsageError(`${message}\nSee scull --help`) : error;
    })
    .parseAsync();
} catch (error) {
  const isBug = error instanceof TypeError || error instanceof ReferenceError;
  console.error(`scull: ${isBug ? error.stack : (error as Error).message}`);
  process.exitCode = error instanceof UsageError ? 2 : 1;
}
// A failed run may leave a step under way, so the process ends here, once its output is written.
process.stdout.write("", () => process.stderr.write("", () => process.exit()));
