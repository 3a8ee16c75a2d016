// The commands of `scull`, as one parser.

import yargs, { type Argv, type FallbackCompletionFunction } from "yargs";
import { UsageError } from "../files/index.js";
import { packageVersion } from "../rpc/index.js";
import { checkgrad } from "./commands/checkgrad.js";
import { compare } from "./commands/compare.js";
import { describe } from "./commands/describe.js";
import { doctor } from "./commands/doctor.js";
import { example } from "./commands/example.js";
import { exportModel } from "./commands/export.js";
import { importModel } from "./commands/import.js";
import { init } from "./commands/init.js";
import { launch } from "./commands/launch.js";
import { predict, test } from "./commands/predict.js";
import { pserver } from "./commands/pserver.js";
import { serve } from "./commands/serve.js";
import { status } from "./commands/status.js";
import { time, train } from "./commands/train.js";
import { refuseContradictions } from "./flags.js";

/** The command that yargs requires with a completer. It cannot have help, so it is hidden behind our `completion`. */
const HIDDEN_COMMAND = "get-yargs-completions";

/** Offers flags only after a dash. yargs would always offer them, and the shell would then never complete a file. */
const completeWord: FallbackCompletionFunction = (current, _, completeByDefault, done) =>
  completeByDefault((_, words = []) => done(words.filter((word) => current.startsWith("-") || !word.startsWith("-"))));

/** Parsing runs the command that `args` name. */
export function createParser(args: readonly string[]): Argv {
  const parser: Argv = yargs(args)
    .scriptName("scull")
    .version(packageVersion())
    .locale("en")
    .parserConfiguration({ "greedy-arrays": false, "parse-positional-numbers": false, "dot-notation": false })
    .middleware((parsed) => refuseContradictions(args, parsed))
    .command(example)
    .command(init)
    .command(train)
    .command(time)
    .command(pserver)
    .command(status)
    .command(launch)
    .command(test)
    .command(predict)
    .command(serve)
    .command(exportModel)
    .command(importModel)
    .command(describe)
    .command(compare)
    .command(checkgrad)
    .command(doctor)
    .command({
      command: "completion",
      describe: "Print the script that makes bash or zsh complete these commands",
      builder: (command) => command.example("$0 completion >> ~/.bashrc", "").example("$0 completion >> ~/.zshrc", ""),
      handler: () => void parser.showCompletionScript(),
    })
    .completion(HIDDEN_COMMAND, false, completeWord)
    .example("$0 example digits", "")
    .example("$0 train examples/digits/job.yaml --out run", "")
    .example("$0 predict run examples/digits/optdigits.tes.gz", "")
    .demandCommand(1, "name a command")
    .recommendCommands()
    .strict()
    .fail((message, error: Error | undefined) => {
      throw !error || error.name === "YError" ? new UsageError(`${message}\nSee scull --help`) : error;
    });
  return parser;
}
