// The real parser of the command line, stopped before a command runs.
import { createParser } from "../../dist/cli/parser.js";
import { parseOverride } from "../../dist/job/index.js";
import { argumentsOf } from "./manual.js";

/** What `scull` prints for arguments that run no command, unwrapped. */
export async function printedFor(args: string[]): Promise<string> {
  let printed = "";
  await createParser([])
    .wrap(null)
    .parseAsync(args, {}, (_error, _flags, output) => void (printed = output));
  return printed;
}

/** Why the parser or `--set` refuses a command, if either does. */
export async function faultOf(command: string): Promise<string | undefined> {
  const parsed = new Error();
  const stop = ({ set = [] }: { set?: string[] }): never => {
    set.forEach(parseOverride);
    throw parsed;
  };
  try {
    await createParser([])
      .middleware(stop)
      .parseAsync(argumentsOf(command), {}, () => {});
  } catch (error) {
    if (error !== parsed) return `${command}: ${(error as Error).message}`;
  }
  return undefined;
}
