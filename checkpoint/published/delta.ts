// A delta: what has changed in a model from one publication to the next. It is a safetensors file of the dense tensors
// that are not frozen and, for each table, TABLE and TABLE.keys with whole rows, and TABLE.removed with the keys that
// are gone. Keys are removed before rows are set.

import { readdir } from "node:fs/promises";
import { join } from "node:path";
import { z } from "zod";
import {
  type Fence,
  TensorFile,
  type TensorReader,
  type TensorSource,
  UsageError,
  writeTensors,
} from "../../files/index.js";
import { rowsInPiece } from "../../pserver/index.js";
import { piecesOf, type Span } from "../../util/index.js";
import { checkVersion, type Publication, publicationSchema, VERSION_METADATA } from "../saved.js";
import { tensorName } from "../weights/specs.js";

const deltaSchema = publicationSchema.extend({
  /** The publication of the same chain to which it applies. */
  parent: z.object({ sequence: z.int().min(0), step: z.int().min(0) }),
  tables: z.array(z.string()),
});
export type DeltaMetadata = z.output<typeof deltaSchema>;

/** The second form holds the texts of a delta's new ids. */
const FILE_NAME = /^delta-([\da-f]{8})-(\d+)(\.ids)?\.safetensors$/;

export const deltaPath = (folder: string, { chain, sequence }: Pick<Publication, "chain" | "sequence">): string =>
  join(folder, `delta-${chain}-${String(sequence).padStart(6, "0")}.safetensors`);

/** The path of the delta that would follow `parent`. */
export const nextDeltaPath = (folder: string, { chain, sequence }: Publication): string =>
  deltaPath(folder, { chain, sequence: sequence + 1 });

interface DeltaFile extends Pick<Publication, "chain" | "sequence"> {
  readonly file: string;
  readonly holdsTexts: boolean;
}

export async function listDeltaFiles(folder: string): Promise<DeltaFile[]> {
  return (await readdir(folder).catch(() => [])).flatMap((name) => {
    const [, chain, sequence, texts] = FILE_NAME.exec(name) ?? [];
    return chain ? { file: join(folder, name), chain, sequence: Number(sequence), holdsTexts: Boolean(texts) } : [];
  });
}

/** The sequence number of the last delta after `state` in its chain, if there is any. */
export async function lastSequenceAfter(folder: string, state: Publication): Promise<number | undefined> {
  const later = (await listDeltaFiles(folder)).filter(
    ({ chain, sequence, holdsTexts }) => chain === state.chain && sequence > state.sequence && !holdsTexts,
  );
  return later.length > 0 ? Math.max(...later.map(({ sequence }) => sequence)) : undefined;
}

export const writeDelta = (
  folder: string,
  metadata: DeltaMetadata,
  tensors: readonly TensorSource[],
  fence?: Fence,
): Promise<void> =>
  writeTensors(
    deltaPath(folder, metadata),
    tensors,
    { ...VERSION_METADATA, "scull.delta": JSON.stringify(metadata) },
    fence,
  );

/** The shapes of a model's tensors. A table is a hash table if it has keys. */
export type ModelShapes = TensorReader["tensors"];

/** An open delta, which is sound and fits its model. Close it when done. */
export class Delta {
  /** Opens the delta that follows `parent`. Throws UsageError. */
  static async open(folder: string, parent: Publication, model: ModelShapes): Promise<Delta> {
    const file = await TensorFile.open(nextDeltaPath(folder, parent));
    try {
      checkVersion(file.path, file);
      await file.verify();
      const delta = new Delta(file, metadataOf(file));
      await delta.#check(parent, model);
      return delta;
    } catch (error) {
      await file.close();
      throw error;
    }
  }

  private constructor(
    readonly file: TensorFile,
    readonly metadata: DeltaMetadata,
  ) {}

  get publication(): Publication {
    return publicationSchema.parse(this.metadata);
  }

  get denseNames(): string[] {
    const ofTables = this.metadata.tables.flatMap((table) => [
      table,
      tensorName(table, "keys"),
      tensorName(table, "removed"),
    ]);
    return [...this.file.tensors.keys()].filter((name) => !ofTables.includes(name));
  }

  /** A table's keys that are set or removed, of two words each. */
  async keys(table: string, list: "keys" | "removed", span?: Span): Promise<Uint32Array> {
    return new Uint32Array(await this.file.slice(tensorName(table, list), "U64", span?.offset, span?.size));
  }

  /** A table's rows, a piece at a time. */
  async *rows(table: string): AsyncGenerator<{ keys: Uint32Array; rows: Float32Array }> {
    const [size, width] = this.file.tensors.get(table)!.shape;
    for (const span of piecesOf({ offset: 0, size }, rowsInPiece(width))) {
      const rows = new Float32Array(await this.file.slice(table, "F32", span.offset * width, span.size * width));
      yield { keys: await this.keys(table, "keys", span), rows };
    }
  }

  close(): Promise<void> {
    return this.file.close();
  }

  async #check(parent: Publication, model: ModelShapes): Promise<void> {
    const { file, metadata } = this;
    const { chain, sequence, step } = parent;
    if (
      metadata.chain !== chain ||
      metadata.parent.sequence !== sequence ||
      metadata.parent.step !== step ||
      metadata.sequence !== sequence + 1
    )
      throw new UsageError(`${file.path}: does not follow publication ${sequence} of its chain, at step ${step}`);
    const is = (name: string, dtype: string, shape?: readonly number[]): boolean =>
      file.tensors.get(name)?.dtype === dtype && file.tensors.get(name)!.shape.join() === shape?.join();
    const misfit = (name: string): UsageError => new UsageError(`${file.path}: its ${name} does not fit the model`);
    for (const name of this.denseNames) if (!is(name, "F32", model.get(name)?.shape)) throw misfit(name);
    for (const table of metadata.tables) {
      const [keys, removed] = ["keys", "removed"].map((list) => tensorName(table, list));
      const [count, gone] = [keys, removed].map((name) => file.tensors.get(name)?.shape[0] ?? NaN);
      const [rows, width] = model.get(table)?.shape ?? [];
      if (!is(table, "F32", [count, width]) || !is(keys, "U64", [count]) || !is(removed, "U64", [gone]))
        throw misfit(table);
      if (model.has(keys)) continue;
      if (gone > 0 || (await this.keys(table, "keys")).some((word, at) => word >= (at % 2 ? 1 : rows)))
        throw misfit(table);
    }
  }
}

function metadataOf({ path, metadata }: TensorFile): DeltaMetadata {
  try {
    return deltaSchema.parse(JSON.parse(metadata["scull.delta"]));
  } catch (cause) {
    throw new UsageError(`${path}: is not a scull delta`, { cause });
  }
}

/** Reads only the delta's header. */
export async function readPublication(
  folder: string,
  which: Pick<Publication, "chain" | "sequence">,
): Promise<Publication> {
  const file = await TensorFile.open(deltaPath(folder, which));
  await file.close();
  return publicationSchema.parse(metadataOf(file));
}
