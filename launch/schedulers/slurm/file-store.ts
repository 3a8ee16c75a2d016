// A key-value store in a folder on the shared disk, through which a Slurm job's tasks exchange addresses and signals.

import { randomUUID } from "node:crypto";
import { existsSync, renameSync, writeFileSync } from "node:fs";
import { readdir, readFile } from "node:fs/promises";
import { join } from "node:path";
import { poll } from "../../../util/index.js";

const POLL_MS = 500;

export class FileStore {
  constructor(private readonly folder: string) {}

  /** A key keeps its first value, or one of several that are set at once. A reader sees all of a value or none. */
  set(key: string, value: string): void {
    const temporary = join(this.folder, randomUUID());
    writeFileSync(temporary, value);
    if (!this.has(key)) renameSync(temporary, join(this.folder, key));
  }

  has(key: string): boolean {
    return existsSync(join(this.folder, key));
  }

  /** Waits until all of `keys` are set, and returns their values. */
  async get(keys: readonly string[], timeoutSeconds: number): Promise<string[]> {
    let missing: string | undefined;
    const hasAll = async (): Promise<true | undefined> => {
      // NFS remembers for a while that a file was missing, but checks a folder whenever it is listed.
      const present = new Set(await readdir(this.folder));
      missing = keys.find((key) => !present.has(key));
      return missing ? undefined : true;
    };
    if (!(await poll(hasAll, POLL_MS, 1000 * timeoutSeconds)))
      throw new Error(`no task has written ${missing} to ${this.folder} in ${timeoutSeconds} s`);
    return Promise.all(keys.map((key) => readFile(join(this.folder, key), "utf8")));
  }
}
