// Keeps a loaded model at the newest state that its run has published, by applying deltas in place.

import { existsSync } from "node:fs";
import { stat } from "node:fs/promises";
import {
  Delta,
  lastSequenceAfter,
  loadTensors,
  type ModelShapes,
  nextDeltaPath,
  type Publication,
  readMetadata,
  type RunFolder,
} from "../checkpoint/index.js";
import { UsageError } from "../files/index.js";
import type { GradientMachine } from "../gradientmachine/index.js";
import type { ServedTables } from "./served-tables.js";

/** The result of polling the run's folder. */
export type FolderChange =
  | { readonly kind: "delta"; readonly delta: Delta }
  /** The folder holds a state that no deltas lead to, so the model must be loaded anew. */
  | { readonly kind: "base" }
  | { readonly kind: "fault"; readonly message: string };

/** A text that changes whenever the file is replaced or written. */
export async function fileIdentityOf(file: string): Promise<string | undefined> {
  const stats = await stat(file).catch(() => undefined);
  return stats && [stats.ino, stats.size, stats.mtimeMs].join();
}

export class Follower {
  /** The delta that could not be used, which is not read again until it changes. */
  #refused?: { identity: string; message: string };

  /** `base` is the identity that the model's file had before it was loaded. */
  constructor(
    private readonly folder: RunFolder,
    private readonly machine: GradientMachine,
    private readonly tables: ServedTables,
    private readonly shapes: ModelShapes,
    public publication: Publication | undefined,
    private base: string | undefined,
  ) {}

  /** Changes nothing, so it may overlap with predictions. The caller applies or closes a delta. */
  async poll(): Promise<FolderChange | undefined> {
    // A delta is written before any later one, and before the base that folds it in, so those are looked for first.
    const hasOtherBase = await this.#hasOtherBase();
    const { publication, folder } = this;
    const hasLater = publication && (await lastSequenceAfter(folder.path, publication)) !== undefined;
    const next = hasLater ? await this.#openNext(publication) : undefined;
    if (next instanceof Delta) return { kind: "delta", delta: next };
    if (hasOtherBase) return { kind: "base" };
    return next === undefined ? undefined : { kind: "fault", message: next };
  }

  /** No batch may be under way. If this throws, the model is between two states, and must not be used again. */
  async apply(delta: Delta): Promise<void> {
    const { machine, tables } = this;
    const { parameters, buffers } = machine.network;
    const dense = new Set(delta.denseNames);
    await loadTensors(
      machine,
      [...parameters, ...buffers].filter(({ name }) => dense.has(name)),
      { tensors: delta.file, seed: 0 },
    );
    for (const table of delta.metadata.tables) {
      // The trainer's table has the same buckets, so with these gone its rows all fit.
      const removed = await delta.keys(table, "removed");
      if (removed.length > 0) await tables.erase(table, removed);
      for await (const { keys, rows } of delta.rows(table)) await tables.write(table, keys, rows);
    }
    this.publication = delta.publication;
  }

  /** Returns the delta, or why it cannot be used. */
  async #openNext(publication: Publication): Promise<Delta | string> {
    const file = nextDeltaPath(this.folder.path, publication);
    const identity = `${file} ${await fileIdentityOf(file)}`;
    if (this.#refused?.identity === identity) return this.#refused.message;
    try {
      return await Delta.open(this.folder.path, publication, this.shapes);
    } catch (error) {
      if (!(error instanceof UsageError)) throw error;
      this.#refused = { identity, message: existsSync(file) ? error.message : `${file}: is missing` };
      return this.#refused.message;
    }
  }

  /** Whether the model's file has a state that this one has not passed through. */
  async #hasOtherBase(): Promise<boolean> {
    const file = this.folder.pathOf("model");
    const identity = await fileIdentityOf(file);
    if (identity === undefined || identity === this.base) return false;
    const { publication: own } = this;
    const found = (await readMetadata(file, "model").catch(() => undefined))?.publication;
    if (!own || found?.chain !== own.chain || found.sequence > own.sequence) return true;
    this.base = identity;
    return false;
  }
}
