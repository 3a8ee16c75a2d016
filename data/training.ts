// Reads the training files: fits an encoding, and encodes this trainer's rows and any that are held out.

import { isDeepStrictEqual } from "node:util";
import { UsageError } from "../files/index.js";
import type { Constraint } from "../gradientmachine/index.js";
import { BadRows } from "./bad-rows.js";
import { DatasetBuilder, scoringBudget, type StorageBudget } from "./datasets/builder.js";
import { type Dataset, MemoryDataset } from "./datasets/dataset.js";
import { createStores, RowEncoder } from "./encode.js";
import { EncodingFitter, type FitContext, fitEncoding, type FitResult } from "./fit.js";
import type { RowSplit } from "./hold-out.js";
import { type Encoding, typeOf } from "./inputs/index.js";
import { nameOf } from "./io/paths.js";
import { type BoundChunk, noRowsIn, readInputs } from "./read.js";
import { blankRow } from "./store.js";

/** A trainer's rank, where each trainer holds its own files. */
export interface FileShard {
  readonly rank: number;
  readonly trainers: number;
}

/** `file` is an index into the training files. */
export function ownsFile({ rank, trainers }: FileShard, file: number): boolean {
  return file % trainers === rank;
}

interface TrainingContext extends FitContext {
  readonly shard: FileShard;
  readonly budget: StorageBudget;
  /** Once this many rows are kept, the others are only checked. */
  readonly enoughRows?: number;
}

interface TrainingData {
  readonly encoding: Encoding;
  readonly constraints: readonly Constraint[];
  readonly train: Dataset;
  readonly validation?: Dataset;
  readonly notes: string[];
  readonly ids: Record<string, string[][]>;
}

/** Every trainer must come to the same encoding, validation rows and bad rows, for which each may need all the files. */
function readsAllFiles({ shard, holdOut, badRows }: TrainingContext, { count }: FitResult): boolean {
  return shard.trainers === 1 || count !== undefined || holdOut !== undefined || badRows.limit > 0;
}

/** Fits an encoding, unless one is `given`. */
export async function readTraining(context: TrainingContext, given?: Encoding): Promise<TrainingData> {
  const { badRows, budget, constrain, marks } = context;
  if (given) return encode(context, { encoding: given }, constrain(given));
  let fitted = await fitEncoding(context, true);
  if (fitted.isProvisional) {
    const training = await encodeSpeculatively(context, fitted);
    if (training) return { ...training, encoding: marks.savedIn(training.encoding) };
    await budget.scratch.close();
    fitted = await fitEncoding(context);
  }

  // Some rows prove bad only as they are encoded. If the encoding differs without them, all is encoded again.
  for (;;) {
    const { encoding } = fitted;
    const known = badRows.record.length;
    let constraints: readonly Constraint[] = [];
    let modelError: Error | undefined;
    try {
      constraints = constrain(encoding);
    } catch (error) {
      // The model may fit once a bad row, such as a second header, no longer adds a class.
      if (badRows.limit === 0) throw error;
      modelError = error as Error;
    }
    // The marks that only a trainer's own files show are no part of the encoding that all share.
    const shared = readsAllFiles(context, fitted) ? undefined : marks.savedIn(encoding);
    const training = await encode(context, fitted, constraints);
    if (badRows.record.length > known) fitted = await fitEncoding(context);
    if (isDeepStrictEqual(fitted.encoding, encoding)) {
      if (modelError) throw modelError;
      return { ...training, encoding: shared ?? marks.savedIn(encoding) };
    }
    await budget.scratch.close();
  }
}

/** Encodes with the encoding of the first chunks, while it fits to all rows. Returns undefined if the two differ, or on a UsageError. */
async function encodeSpeculatively(
  context: TrainingContext,
  provisional: FitResult,
): Promise<TrainingData | undefined> {
  let fitter: EncodingFitter | undefined;
  const observe = (bound: BoundChunk): void => (fitter ??= new EncodingFitter(context, bound.layout)).observe(bound);
  const widen = (encoding: Encoding): Encoding =>
    Object.fromEntries(
      Object.entries(encoding).map(([name, one]) => [name, typeOf(one).widen?.(context.spec.inputs[name], one) ?? one]),
    );
  try {
    const wide = widen(provisional.encoding);
    const constraints = context.constrain(provisional.encoding);
    const strict = { ...context, badRows: new BadRows() };
    const training = await encode(strict, { ...provisional, encoding: wide }, constraints, observe);
    const encoding = fitter!.finish();
    const holds =
      isDeepStrictEqual(widen(encoding), wide) && isDeepStrictEqual(context.constrain(encoding), constraints);
    return holds ? { ...training, encoding } : undefined;
  } catch (error) {
    if (error instanceof UsageError) return undefined;
    throw error;
  }
}

async function encode(
  context: TrainingContext,
  fitted: FitResult,
  constraints: readonly Constraint[],
  observe?: (bound: BoundChunk) => void,
): Promise<TrainingData> {
  const { spec, files, shard, holdOut, badRows, budget, enoughRows = Infinity } = context;
  const { encoding, count } = fitted;
  const { trainers } = shard;
  const notes = [...(fitted.notes ?? [])];
  const reading = { ...context, encoding, constraints, notes };
  if (trainers === 1 && count !== undefined && enoughRows === Infinity) {
    // A small sparse file can come to terabytes.
    const stores = Object.values(createStores(spec, encoding));
    const bytes = stores.reduce((sum, store) => sum + store.bytesAt(count), 0);
    if (bytes > budget.memoryBytes) await budget.scratch.checkFreeSpace(bytes, `${nameOf(files)}: ${count} rows`);
  }

  const readsAll = readsAllFiles(context, fitted);
  const readFiles = readsAll ? files : files.filter((_, file) => ownsFile(shard, file));
  const encoderFor = (role: "train" | "scored"): RowEncoder =>
    new RowEncoder({ ...reading, histories: context.uses.histories?.[role] });
  const kept = { encoder: encoderFor("train"), builder: new DatasetBuilder(budget) };
  const heldOut = { encoder: encoderFor("scored"), builder: new DatasetBuilder(scoringBudget(budget)) };
  for await (const bound of readInputs(readFiles, reading)) {
    observe?.(bound);
    const splitOf = holdOut?.(bound);
    const rowsIn = (side: RowSplit): number[] => bound.goodRows.filter((row) => splitOf!(row) === side);
    for (const rows of kept.encoder.encode(bound, splitOf && rowsIn("train")))
      if ((!readsAll || ownsFile(shard, bound.place.index)) && kept.builder.count < enoughRows)
        await kept.builder.add(rows);
    for (const rows of heldOut.encoder.encode(bound, splitOf ? rowsIn("validation") : []))
      await heldOut.builder.add(rows);
  }

  if (trainers === 1 && files.length > 0 && kept.builder.count === 0) throw noRowsIn(files, badRows);
  if (holdOut && heldOut.builder.count === 0)
    throw new UsageError(`data.validation: ${nameOf(files)} has too few rows for this fraction to hold any out`);
  notes.push(...kept.encoder.report(readsAll ? "train" : "shard"), ...heldOut.encoder.report("validation"));
  const train =
    kept.builder.count > 0 ? await kept.builder.finish() : new MemoryDataset(blankRow(createStores(spec, encoding)), 0);
  const validation = holdOut && (await heldOut.builder.finish());
  return { encoding, constraints, train, validation, ids: kept.encoder.ids, notes: [...new Set(notes)] };
}
