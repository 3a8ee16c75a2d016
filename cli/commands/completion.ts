// `scull completion`, and what its script offers.

import type { CommandModule } from "yargs";

export const completion = (printScript: () => void): CommandModule => ({
  command: "completion",
  describe: "Print the script that makes bash or zsh complete these commands",
  builder: (command) => command.example("$0 completion >> ~/.bashrc", "").example("$0 completion >> ~/.zshrc", ""),
  handler: printScript,
});

/** Where yargs has nothing else it offers flags, but the shell turns to files only if it is offered nothing. */
export function withoutUnaskedFlags(
  current: string,
  _: unknown,
  usual: (use: (error: Error | null, words?: string[]) => void) => void,
  offer: (words: string[]) => void,
): void {
  usual((_, words = []) => offer(words.filter((word) => current.startsWith("-") || !word.startsWith("-"))));
}
