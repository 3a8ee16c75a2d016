// Reads the training files: settles on an encoding, and gives this trainer's rows and any that are held out.

import { isDeepStrictEqual } from "node:util";
import { UsageError } from "../files/index.js";
import type { Constraint } from "../gradientmachine/index.js";
import { BadRows } from "./bad-rows.js";
import { Collector, forScoring, type Space } from "./collector.js";
import { ColumnMarks } from "./column-marks.js";
import { type Dataset, HeldDataset } from "./dataset.js";
import type { Files } from "./formats/index.js";
import type { HoldOut, Side } from "./hold-out.js";
import { type Encoding, typeOf } from "./inputs/index.js";
import { EncodingFitter, type Learned, learnEncoding, type Learning } from "./learn.js";
import { nameOf } from "./paths.js";
import { RowEncoder, storesFor, walkEncoded } from "./read.js";
import type { DataSpec, InputUses } from "./spec.js";
import { finishRows, SequenceStore } from "./store.js";
import { noRowsIn, type OnRead } from "./walk.js";

/** Which of several trainers this is, where each holds its own files. */
export interface Part {
  readonly rank: number;
  readonly trainers: number;
}

/** `file` is an index into the training files. */
export function isOwn({ rank, trainers }: Part, file: number): boolean {
  return file % trainers === rank;
}

export interface TrainingSource {
  readonly spec: DataSpec;
  readonly uses: InputUses;
  readonly files: readonly Files[];
  readonly part: Part;
  readonly holdOut?: HoldOut;
  readonly badRows: BadRows;
  readonly space: Space;
  readonly constrain: (encoding: Encoding) => readonly Constraint[];
  readonly onRead?: OnRead;
}

export interface Training {
  readonly encoding: Encoding;
  readonly constraints: readonly Constraint[];
  readonly train: Dataset;
  readonly validation?: Dataset;
  readonly notes: string[];
  readonly ids: Record<string, string[][]>;
}

export async function readTraining(files: TrainingSource, given?: Encoding): Promise<Training> {
  const { spec, uses, constrain } = files;
  if (given) {
    const source = { ...files, marks: new ColumnMarks(spec, given) };
    return encode(source, { encoding: given }, constrain(given));
  }

  const earlier = Object.entries(uses.earlier ?? {}).map(([name, { encoding }]) => [name, encoding] as const);
  const marks = new ColumnMarks(spec, Object.fromEntries(earlier), true);
  const fits = (encoding: Encoding): boolean => {
    try {
      constrain(encoding);
      return true;
    } catch (error) {
      if (error instanceof UsageError) return false;
      throw error;
    }
  };
  return learnAndEncode({ ...files, marks, fits });
}

/** Every trainer must come to the same encoding, validation rows and bad rows, for which each may need all the files. */
function readsAllFiles({ part, holdOut, badRows }: TrainingSource, { count }: Learned): boolean {
  return part.trainers === 1 || count !== undefined || holdOut !== undefined || badRows.limit > 0;
}

async function learnAndEncode(source: TrainingSource & Learning): Promise<Training> {
  const { files, badRows, space, constrain, onRead, marks } = source;
  const learn = (mayGuess = false): Promise<Learned> => learnEncoding(source, files, { badRows, mayGuess, onRead });
  const withMarks = (training: Training): Training => ({ ...training, encoding: marks.savedIn(training.encoding) });
  let learned = await learn(true);
  if (learned.isGuess) {
    const training = await tryGuess(source, learned);
    if (training) return withMarks(training);
    await space.scratch.close();
    learned = await learn();
  }

  // Some rows prove bad only as they are encoded. If the encoding is another without them, all is encoded again.
  for (;;) {
    const { encoding } = learned;
    const known = badRows.record.length;
    let constraints: readonly Constraint[] = [];
    let misfit: Error | undefined;
    try {
      constraints = constrain(encoding);
    } catch (error) {
      // The model may fit once a bad row, such as a second header, no longer adds a class.
      if (badRows.limit === 0) throw error;
      misfit = error as Error;
    }
    // The marks that only a trainer's own files show are no part of the encoding that all share.
    const shared = readsAllFiles(source, learned) ? undefined : marks.savedIn(encoding);
    const training = await encode(source, learned, constraints);
    if (badRows.record.length > known) learned = await learn();
    if (isDeepStrictEqual(learned.encoding, encoding)) {
      if (misfit) throw misfit;
      return shared ? { ...training, encoding: shared } : withMarks(training);
    }
    await space.scratch.close();
  }
}

/** Encodes and learns in one reading. Any refusal may be the guess's fault, and is left for a careful reading to judge. */
async function tryGuess(source: TrainingSource & Learning, guess: Learned): Promise<Training | undefined> {
  const placements = Object.keys(source.spec.inputs).map((name) => guess.encoding[name].placement!);
  const fitter = new EncodingFitter(source, placements);
  const widen = (encoding: Encoding): Encoding =>
    Object.fromEntries(
      Object.entries(encoding).map(([name, one]) => [name, typeOf(one).widen?.(source.spec.inputs[name], one) ?? one]),
    );
  try {
    const wide = widen(guess.encoding);
    const constraints = source.constrain(guess.encoding);
    const training = await encode(
      { ...source, badRows: new BadRows() },
      { ...guess, encoding: wide },
      constraints,
      fitter,
    );
    const encoding = fitter.finish();
    const holds =
      isDeepStrictEqual(widen(encoding), wide) && isDeepStrictEqual(source.constrain(encoding), constraints);
    return holds ? { ...training, encoding } : undefined;
  } catch (error) {
    if (error instanceof UsageError) return undefined;
    throw error;
  }
}

async function encode(
  source: TrainingSource & Pick<Learning, "marks">,
  learned: Learned,
  constraints: readonly Constraint[],
  fitter?: EncodingFitter,
): Promise<Training> {
  const { spec, files, part, holdOut, badRows, space, onRead, marks } = source;
  const { encoding, count, notes: earlier = [] } = learned;
  const { trainers } = part;
  const selection = { inputs: Object.keys(spec.inputs), constraints, badRows, onRead, marks };
  if (trainers === 1 && count !== undefined) {
    // A small sparse file can come to terabytes.
    const stores = Object.values(storesFor(spec, encoding, selection.inputs));
    const bytes = stores.reduce((sum, store) => sum + store.bytesAt(count), 0);
    if (bytes > space.memoryBytes) await space.scratch.checkRoom(bytes, `${nameOf(files)}: ${count} rows`);
  }

  const readsAll = readsAllFiles(source, learned);
  const read = readsAll ? files : files.filter((_, file) => isOwn(part, file));
  const [kept, heldOut] = [space, forScoring(space)].map((room) => ({
    encoder: new RowEncoder(spec, encoding, selection),
    collector: new Collector(room),
  }));
  const notes = [...earlier];
  for await (const stretch of walkEncoded(spec, encoding, read, selection, notes)) {
    fitter?.observe(stretch);
    const sideOf = holdOut?.(stretch);
    const rowsOn = (side: Side): number[] => stretch.rows.filter((row) => sideOf!(row) === side);
    for (const { rows } of kept.encoder.encode(stretch, sideOf ? rowsOn("train") : stretch.rows))
      if (!readsAll || isOwn(part, stretch.file)) await kept.collector.add(rows);
    for (const { rows } of heldOut.encoder.encode(stretch, sideOf ? rowsOn("validation") : []))
      await heldOut.collector.add(rows);
  }

  if (trainers === 1 && kept.collector.count === 0) throw noRowsIn(files, badRows);
  if (holdOut && heldOut.collector.count === 0)
    throw new UsageError(`data.validation: ${nameOf(files)} has too few rows for this fraction to hold any out`);
  notes.push(...kept.encoder.review(readsAll ? "train" : "part"), ...heldOut.encoder.review("validation"));
  const train = kept.collector.count > 0 ? await kept.collector.finish() : emptyDataset(spec, encoding);
  const validation = holdOut && (await heldOut.collector.finish());
  return { encoding, constraints, train, validation, ids: kept.encoder.ids, notes: [...new Set(notes)] };
}

function emptyDataset(spec: DataSpec, encoding: Encoding): Dataset {
  const stores = storesFor(spec, encoding, Object.keys(spec.inputs));
  for (const store of Object.values(stores)) store.add(store instanceof SequenceStore ? store.width : store.rowSize);
  return new HeldDataset(finishRows(stores, 1), 0);
}
