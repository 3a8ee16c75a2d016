// Runs the outside programs that a launch needs, with no shell between.

import { execFile } from "node:child_process";
import { hasCode, UsageError } from "../../files/index.js";

const TIMEOUT_S = 120;

/** Returns standard output. `remedy` says what to do without the program. */
export function runProgram(program: string, args: readonly string[], remedy: string, input = ""): Promise<string> {
  return new Promise((resolve, reject) => {
    const options = { timeout: TIMEOUT_S * 1000, killSignal: "SIGKILL" } as const;
    const { stdin } = execFile(program, args, options, (error, stdout, stderr) => {
      if (!error) resolve(stdout);
      else if (hasCode(error, "ENOENT")) reject(new UsageError(`${program} is not on the PATH. ${remedy}`));
      else if (error.killed) reject(new Error(`${program} gave no answer in ${TIMEOUT_S} s`));
      else reject(new Error(`${program} failed: ${stderr.trim() || error.message}`));
    });
    // A program that fails early closes the pipe, and its own message says more.
    stdin!.on("error", () => {}).end(input);
  });
}
