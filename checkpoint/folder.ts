// A run's folder: which files it holds, and when a run may write to it.

import { existsSync, rmdirSync } from "node:fs";
import { link, mkdir, readdir, readFile, rm, stat } from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import {
  checkpointModeIn,
  fileNameOf,
  lockPath,
  readBounded,
  replaceFile,
  rethrowWithPath,
  type SavedKind,
  TensorFile,
  UsageError,
  writeTensors,
} from "../files/index.js";
import type { TensorSource } from "../files/index.js";
import { type Job, jobSchema, type RunEvent, withoutPaths } from "../job/index.js";
import { isShardFileName } from "../pserver/index.js";
import { frozenFileName, frozenIdOf, isFrozenFileName, newFrozenId } from "./frozen.js";
import { keyTextsPath } from "./key-texts.js";
import { assertUnlocked, borrowLock, forceLockFolder, lockFolder } from "./lock.js";
import type { FolderLock, LockHolder } from "./lock.js";
import { appendResult, isResult, isRunDone, METRICS_FILE, readPassLines } from "./metrics.js";
import { type DeltaMetadata, deltaPath, listDeltaFiles, writeDelta } from "./published/delta.js";
import { type ModelOptions, openPublished } from "./published/open.js";
import { frozenMetadata, isKeyTexts, readMetadata, save, VERSION_METADATA } from "./saved.js";
import type { CheckpointParts, RunMetadata, SavedFile } from "./saved.js";
import { SERVERS_FILE } from "./servers.js";
import { manifestOf } from "./shards.js";
import { isHuggingFaceFolder } from "./weights/huggingface.js";

/** What to do about an earlier run in the folder. */
export type ReusePolicy = "refuse" | "resume" | "overwrite";

const JOB_FILE = "resolved-job.json";
const MAX_JOB_BYTES = 2 ** 26;
const MAX_STREAM_METRICS_BYTES = 2 ** 22;

const OLDER_CHECKPOINT = /^checkpoint-(\d+)\.safetensors$/;

export class RunFolder {
  #lock?: FolderLock;

  constructor(readonly path: string) {}

  pathOf(kind: SavedKind): string {
    return join(this.path, fileNameOf(kind));
  }

  get badRowsFile(): string {
    return join(this.path, "bad-rows.txt");
  }

  get hasCheckpoint(): boolean {
    return existsSync(this.pathOf("checkpoint"));
  }

  get isLocked(): boolean {
    return existsSync(lockPath(this.path));
  }

  /** What the lock's file says while this process holds it. */
  get lockText(): string {
    return JSON.stringify(this.#lock!.holder);
  }

  /** The checkpoints before the last one, newest first. */
  async olderCheckpoints(): Promise<{ file: string; step: number }[]> {
    const found = (await readdir(this.path).catch(() => [])).flatMap((name) => {
      const [, step] = OLDER_CHECKPOINT.exec(name) ?? [];
      return step ? { file: join(this.path, name), step: Number(step) } : [];
    });
    return found.sort((a, b) => b.step - a.step);
  }

  /** The id of the run that wrote the folder's checkpoints, if any can be read. Damage is left for resuming to report. */
  async savedRunId(): Promise<string | undefined> {
    for (const { file } of [{ file: this.pathOf("checkpoint") }, ...(await this.olderCheckpoints())]) {
      const metadata = await readMetadata(file, "checkpoint").catch(() => undefined);
      if (metadata) return metadata.run;
    }
    return undefined;
  }

  /** The name of a file that an earlier run has left, if any. A checkpoint comes first. */
  get earlierFile(): string | undefined {
    const names = [fileNameOf("checkpoint"), fileNameOf("model"), METRICS_FILE, JOB_FILE];
    return names.find((name) => existsSync(join(this.path, name)));
  }

  /** Whether the folder is no run's, but a checkpoint as Hugging Face saves it, whose weights may have a run's name. */
  get isHuggingFace(): boolean {
    return isHuggingFaceFolder(this.path) && !existsSync(join(this.path, JOB_FILE));
  }

  /** The run's job, if the run has saved and tested its model. */
  async finishedJob(): Promise<Job | undefined> {
    const isDone = await isRunDone(this.path).catch(() => false);
    const saved = isDone ? await this.openModel().catch(() => undefined) : undefined;
    await saved?.tensors.close();
    return saved && this.resolvedJob();
  }

  /** The job in resolved-job.json, if there is one. Unlike the model's copy, it has the data's paths. */
  async resolvedJob(): Promise<Job | undefined> {
    const file = join(this.path, JOB_FILE);
    if (!existsSync(file)) return undefined;
    const bytes = await readBounded(file, "a job", MAX_JOB_BYTES);
    try {
      return jobSchema.parse(JSON.parse(bytes.toString()));
    } catch {
      // In someone else's folder the file may be a link to any other, so the error quotes none of it.
      throw new UsageError(`${file}: is damaged, or is not a job`);
    }
  }

  /** Opens the finished model, or else the newest published one. The caller closes the result's tensors. */
  async openModel(options: ModelOptions = {}): Promise<SavedFile<"model">> {
    await this.#checkIsFolder();
    const file = this.pathOf("model");
    if (!existsSync(file) && existsSync(this.pathOf("checkpoint")))
      throw new UsageError(`${this.path} has no model, since its run has not finished. Give --resume to continue it`);
    return openPublished(file, options).catch((cause: unknown) => {
      if (!this.isHuggingFace) throw cause;
      const advice = `make a model of it with: scull import ${this.path} --out DIR`;
      throw new UsageError(`${this.path} is a Hugging Face folder; ${advice}`, { cause });
    });
  }

  /**
   * Creates and locks the folder, until the lock is released or the process exits. A folder that is created here and
   * never written to is then removed. With `force`, any other holder loses the lock.
   */
  async claim(reuse: ReusePolicy, force = false): Promise<FolderLock> {
    await this.#checkIsFolder();
    // A run that is refused must not hold the lock even for a moment.
    if (!force) await assertUnlocked(this.path);
    this.#checkContents(reuse);
    const made = await mkdir(this.path, { recursive: true }).catch(rethrowWithPath(this.path));
    const lock = await (force ? forceLockFolder : lockFolder)(this.path);
    const release = (): void => {
      process.off("exit", release);
      lock.release();
      if (made !== undefined) removeEmpty(this.path, made);
    };
    process.once("exit", release);
    return this.#writeUnder({ ...lock, release }, reuse);
  }

  /** Like `claim`, under a lock that is already held: by a launcher, or by this process since an earlier generation. */
  async borrow(holder: LockHolder, reuse: ReusePolicy): Promise<void> {
    const lock = borrowLock(this.path, holder);
    if (!lock.isHeld()) throw new Error(`${this.path} has been removed, or another run has taken it over`);
    await this.#writeUnder(lock, reuse);
  }

  async #writeUnder(lock: FolderLock, reuse: ReusePolicy): Promise<FolderLock> {
    this.#lock = lock;
    try {
      this.#checkContents(reuse);
      for (const name of await readdir(this.path))
        if (name === SERVERS_FILE || /\.[\da-f]{8}\.partial$/.test(name))
          await rm(join(this.path, name), { force: true });
      return lock;
    } catch (error) {
      lock.release();
      throw error;
    }
  }

  /** Writes the frozen tensors, unless the folder has them under `id`, and returns their id. No checkpoint may be under way. */
  async saveFrozen(tensors: () => Promise<TensorSource[]>, id = newFrozenId()): Promise<string> {
    const file = join(this.path, frozenFileName(id));
    if (existsSync(file)) return id;
    await writeTensors(file, await tensors(), frozenMetadata(id), this.#lock, await checkpointModeIn(this.path));
    return id;
  }

  /**
   * `replaced` is the step of the present checkpoint, if that is valid and from this run. It is kept as an older one.
   * Its `parts` must be on disk.
   */
  async saveCheckpoint(
    metadata: RunMetadata<"checkpoint">,
    tensors: readonly TensorSource[],
    replaced?: number,
    parts?: CheckpointParts,
  ): Promise<void> {
    const file = this.pathOf("checkpoint");
    const { keepCheckpoints } = metadata.job.train;
    const { step } = metadata.position;
    this.#lock!.check();
    if (replaced === undefined && (await this.savedRunId()) !== metadata.run) await this.#pruneOlder(0);
    // Some file systems have no links, and then there are no older checkpoints.
    if (replaced !== undefined && replaced < step && keepCheckpoints > 1)
      await link(file, join(this.path, `checkpoint-${replaced}.safetensors`)).catch(() => {});
    await save(file, "checkpoint", metadata, tensors, this.#lock, parts);
    await this.pruneCheckpoints(keepCheckpoints - 1, step);
  }

  /** Deletes the older checkpoints, except the newest `count` of those before `step`. No parts may be under way. */
  async pruneCheckpoints(count: number, step?: number): Promise<void> {
    await this.#pruneOlder(count, step);
    await this.#pruneParts();
  }

  /** Deletes the shards and frozen tensors that no checkpoint lists. While one cannot be read, it is not known which those are. */
  async #pruneParts(): Promise<void> {
    const unlisted = new Set(
      (await readdir(this.path)).filter((name) => isShardFileName(name) || isFrozenFileName(name)),
    );
    if (unlisted.size === 0) return;
    const older = (await this.olderCheckpoints()).map(({ file }) => file);
    try {
      for (const path of this.hasCheckpoint ? [this.pathOf("checkpoint"), ...older] : older) {
        const file = await TensorFile.open(path);
        await file.close();
        for (const name of manifestOf(file)?.files ?? []) unlisted.delete(name);
        const frozenId = frozenIdOf(file);
        if (frozenId !== undefined) unlisted.delete(frozenFileName(frozenId));
      }
    } catch {
      return;
    }
    this.#lock!.check();
    for (const name of unlisted) await rm(join(this.path, name), { force: true });
  }

  async #pruneOlder(count: number, step = Infinity): Promise<void> {
    const older = await this.olderCheckpoints();
    const kept = older.filter((checkpoint) => checkpoint.step < step).slice(0, count);
    this.#lock!.check();
    for (const checkpoint of older) if (!kept.includes(checkpoint)) await rm(checkpoint.file, { force: true });
  }

  /**
   * Keeps paths and the texts of ids out of the model's file, since people share it. Then deletes all deltas but those
   * of its own chain that come after `keptAfter`.
   */
  async saveModel(
    metadata: RunMetadata<"model">,
    tensors: readonly TensorSource[],
    keptAfter = Infinity,
  ): Promise<void> {
    const file = this.pathOf("model");
    const texts = tensors.filter(isKeyTexts);
    const others = tensors.filter((tensor) => !isKeyTexts(tensor));
    if (texts.length > 0) await writeTensors(keyTextsPath(file), texts, VERSION_METADATA, this.#lock);
    await save(file, "model", { ...metadata, job: withoutPaths(metadata.job) }, others, this.#lock);
    if (texts.length === 0) await rm(keyTextsPath(file), { force: true });
    const deltas = await listDeltaFiles(this.path);
    for (const { file: delta, chain, sequence } of deltas) {
      this.#lock!.check();
      if (chain !== metadata.publication?.chain || sequence <= keptAfter) await rm(delta, { force: true });
    }
  }

  async saveDelta(metadata: DeltaMetadata, tensors: readonly TensorSource[]): Promise<void> {
    const texts = tensors.filter((tensor) => isKeyTexts(tensor) && tensor.shape[0] > 0);
    if (texts.length > 0)
      await writeTensors(keyTextsPath(deltaPath(this.path, metadata)), texts, VERSION_METADATA, this.#lock);
    await writeDelta(
      this.path,
      metadata,
      tensors.filter((tensor) => !isKeyTexts(tensor)),
      this.#lock,
    );
  }

  /** The `pass` events in the metrics, as JSON. */
  passLines(): Promise<string[]> {
    return readPassLines(this.path);
  }

  get reportFile(): string {
    return join(this.path, "report.html");
  }

  saveReport(page: string): Promise<void> {
    return this.#write(this.reportFile, page);
  }

  /** Writes the job, and truncates the metrics to the `passes` that the checkpoint holds. */
  async begin(job: Job, passes: number): Promise<void> {
    const lines = (await this.passLines()).filter((line) => Number(/"pass":(\d+)/.exec(line)?.[1]) <= passes);
    await this.#write(join(this.path, METRICS_FILE), lines.join(""));
    await this.#write(join(this.path, JOB_FILE), `${JSON.stringify(job, null, 2)}\n`);
  }

  /** For a run that has no end: past their limit, drops every second line of the metrics' older half. */
  async thinMetrics(): Promise<void> {
    const file = join(this.path, METRICS_FILE);
    if (!existsSync(file) || (await stat(file)).size <= MAX_STREAM_METRICS_BYTES) return;
    const lines = await this.passLines();
    await this.#write(file, lines.filter((_, i) => i % 2 === 1 || 2 * i >= lines.length).join(""));
  }

  /** Replaces the record, but for its first `kept` lines. */
  async recordBadRows(faults: readonly string[], kept = 0): Promise<void> {
    const earlier = kept > 0 && existsSync(this.badRowsFile) ? await readFile(this.badRowsFile, "utf8") : "";
    const lines = [...earlier.split("\n").filter(Boolean).slice(0, kept), ...faults];
    if (lines.length === 0) return rm(this.badRowsFile, { force: true });
    return this.#write(this.badRowsFile, `${lines.join("\n")}\n`);
  }

  record(event: RunEvent): void {
    if (!isResult(event)) return;
    this.#lock!.check();
    appendResult(this.path, event);
  }

  #write(file: string, text: string): Promise<void> {
    return replaceFile(file, (handle) => handle.writeFile(text), this.#lock);
  }

  async #checkIsFolder(): Promise<void> {
    if (existsSync(this.path) && !(await stat(this.path)).isDirectory())
      throw new UsageError(`${this.path}: expected a run's folder, found a file`);
  }

  #checkContents(reuse: ReusePolicy): void {
    if (this.isHuggingFace)
      throw new UsageError(
        `${this.path} is a Hugging Face folder, whose weights a run would replace. Give another --out`,
      );
    const found = this.earlierFile;
    if (reuse === "refuse" && found) {
      throw new UsageError(
        `${this.path} holds an earlier run (${found}). Give --resume to continue it, --overwrite to replace it, or another --out`,
      );
    }
    if (reuse === "resume" && found !== fileNameOf("checkpoint"))
      throw new UsageError(`${this.path} has no checkpoint to resume from`);
  }
}

/** Removes `folder`, and those around it as far as `outermost`, for as long as they are empty. */
function removeEmpty(folder: string, outermost: string): void {
  try {
    rmdirSync(folder);
  } catch {
    return;
  }
  if (resolve(folder) !== resolve(outermost)) removeEmpty(dirname(resolve(folder)), outermost);
}
