// The only code that touches V8's flags. They are the whole process's, so each is cleared again at once.

import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";

/** Runs `work` with a flag, such as "expose-gc", that is otherwise off. */
export function withV8Flag<T>(flag: string, work: () => T): T {
  setFlagsFromString(`--${flag}`);
  try {
    return work();
  } finally {
    setFlagsFromString(`--no-${flag}`);
  }
}

let gc: ((options?: { type: "minor" }) => void) | undefined;

export function collectGarbage(type: "minor" | "major"): void {
  // The flag gives `gc` to new contexts. Another thread may clear it before the context is made.
  while (!gc) gc = withV8Flag("expose-gc", () => runInNewContext("globalThis.gc") as typeof gc);
  // Node 20 takes any argument for a request of a minor collection.
  if (type === "minor") gc({ type });
  else gc();
}
