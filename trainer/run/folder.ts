// A run's folder: which files it holds, and when a run may write to it.

import { appendFileSync, existsSync } from "node:fs";
import { mkdir, readFile, rm, rmdir, stat } from "node:fs/promises";
import { join } from "node:path";
import { blameFile, replaceFile, UsageError } from "../../files/index.js";
import type { RunEvent } from "../events.js";
import type { Job } from "../job/schema.js";
import { assertUnlocked, type FolderLock, lockFolder } from "./lock.js";
import { fileNameOf, type Kind, openSaved, type Saved } from "./saved.js";

/** What to do about an earlier run in the folder. */
export type Reuse = "refuse" | "resume" | "overwrite";

const JOB_FILE = "resolved-job.json";
const METRICS_FILE = "metrics.jsonl";

export class RunFolder {
  constructor(readonly path: string) {}

  fileOf(kind: Kind): string {
    return join(this.path, fileNameOf(kind));
  }

  get badRowsFile(): string {
    return join(this.path, "bad-rows.txt");
  }

  /** The caller closes its tensors. */
  async openModel(): Promise<Saved<"model">> {
    await this.#checkIsNoFile();
    const file = this.fileOf("model");
    if (!existsSync(file) && existsSync(this.fileOf("checkpoint")))
      throw new UsageError(`${this.path} has no model, since its run has not finished. Give --resume to continue it`);
    return openSaved(file, "model");
  }

  /** Fails as `claim` would, but changes nothing. */
  async check(reuse: Reuse): Promise<void> {
    await this.#checkIsNoFile();
    await assertUnlocked(this.path);
    this.#checkContents(reuse);
  }

  /** Makes and locks the folder. If it is made here and never written to, releasing it removes it again. */
  async claim(reuse: Reuse): Promise<FolderLock> {
    const made = await mkdir(this.path, { recursive: true }).catch(blameFile(this.path));
    const lock = await lockFolder(this.path);
    try {
      this.#checkContents(reuse);
    } catch (error) {
      await lock.release();
      throw error;
    }
    return made ? { release: () => lock.release().then(() => rmdir(this.path).catch(() => {})) } : lock;
  }

  /** As `claim` if the folder exists, and otherwise as `check`. */
  async claimIfPresent(reuse: Reuse): Promise<FolderLock | undefined> {
    await this.check(reuse);
    return existsSync(this.path) ? this.claim(reuse) : undefined;
  }

  /** Writes the job, and cuts the metrics back to the `passes` that the checkpoint holds. */
  async begin(job: Job, passes: number): Promise<void> {
    const file = join(this.path, METRICS_FILE);
    const lines = existsSync(file) ? (await readFile(file, "utf8")).match(/^\{"event":"pass".*\}\n/gm) : null;
    await replaceFile(file, (handle) => handle.writeFile(lines?.slice(0, passes).join("") ?? ""));
    await replaceFile(join(this.path, JOB_FILE), (handle) => handle.writeFile(`${JSON.stringify(job, null, 2)}\n`));
  }

  /** Replaces any earlier run's record. */
  recordBadRows(faults: readonly string[]): Promise<void> {
    if (faults.length === 0) return rm(this.badRowsFile, { force: true });
    return replaceFile(this.badRowsFile, (handle) => handle.writeFile(`${faults.join("\n")}\n`));
  }

  /** Keeps the events that are results. */
  record(event: RunEvent): void {
    if (event.event === "pass" || event.event === "done")
      appendFileSync(join(this.path, METRICS_FILE), `${JSON.stringify(event)}\n`);
  }

  async #checkIsNoFile(): Promise<void> {
    if (existsSync(this.path) && !(await stat(this.path)).isDirectory())
      throw new UsageError(`${this.path}: expected a run's folder, found a file`);
  }

  #checkContents(reuse: Reuse): void {
    const found = [fileNameOf("checkpoint"), fileNameOf("model"), METRICS_FILE, JOB_FILE].find((name) =>
      existsSync(join(this.path, name)),
    );
    if (reuse === "refuse" && found) {
      throw new UsageError(
        `${this.path} holds an earlier run (${found}). Give --resume to continue it, --overwrite to replace it, or another --out`,
      );
    }
    if (reuse === "resume" && found !== fileNameOf("checkpoint"))
      throw new UsageError(`${this.path} has no checkpoint to resume from`);
  }
}
