// A folder on the shared disk, through which the tasks of a Slurm job tell one another short facts.

import { randomUUID } from "node:crypto";
import { existsSync, renameSync, writeFileSync } from "node:fs";
import { readdir, readFile } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

const POLL_MS = 500;

export class Board {
  constructor(private readonly folder: string) {}

  /** A text that is already under the name stays. A reader sees all of it or none. */
  post(name: string, text: string): void {
    const file = join(this.folder, name);
    const draft = join(this.folder, randomUUID());
    writeFileSync(draft, text);
    if (!existsSync(file)) renameSync(draft, file);
  }

  has(name: string): boolean {
    return existsSync(join(this.folder, name));
  }

  /** Waits until all of `names` are posted. */
  async read(names: readonly string[], seconds: number): Promise<string[]> {
    for (const deadline = performance.now() + 1000 * seconds; ; await sleep(POLL_MS)) {
      // NFS remembers for a while that a file was missing, but checks a folder whenever it is listed.
      const posted = new Set(await readdir(this.folder));
      const missing = names.find((name) => !posted.has(name));
      if (!missing) return Promise.all(names.map((name) => readFile(join(this.folder, name), "utf8")));
      if (performance.now() > deadline)
        throw new Error(`no task has written ${missing} to ${this.folder} in ${seconds} s`);
    }
  }
}
