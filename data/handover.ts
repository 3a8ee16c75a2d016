// Passes loaded data from a launcher to the trainers that it starts, through its scratch file, so that they parse nothing,
// and have the same rows whatever becomes of the files.

import { range } from "../compute/index.js";
import { type BlockIndex, BlockWriter, readBlocks } from "./blocks.js";
import { type Dataset, HeldDataset } from "./dataset.js";
import { type LoadedData, withClose } from "./load.js";
import { inSlices } from "./rows.js";
import { Scratch } from "./scratch.js";
import { StreamedDataset } from "./streamed.js";

const BLOCK_BYTES = 2 ** 20;

interface Stored {
  readonly index: BlockIndex;
  /** For a dataset that streams. */
  readonly windowBytes?: number;
}

/** Plain JSON. With the scratch file, it is all that `loadData` found. */
export interface Handover extends Pick<LoadedData, "encoding" | "notes" | "ids" | "badRows" | "digest"> {
  readonly folder: string;
  readonly train: Stored;
  readonly validation?: Stored;
  readonly test?: Stored;
}

/** Puts all of `data` in its scratch file, so that the caller need keep only that. */
export async function handOver(data: LoadedData): Promise<{ handover: Handover; scratch: Scratch } | undefined> {
  const { encoding, notes, ids, badRows, digest, scratch } = data;
  const datasets = [data.train, data.validation, data.test];
  if (!scratch || data.train.count === 0) return undefined;

  const stored: (Stored | undefined)[] = [];
  for (const dataset of datasets) stored.push(dataset && (await store(dataset, scratch)));
  const [train, validation, test] = stored;
  const handover = { encoding, notes, ids, badRows, digest, folder: scratch.folder, train: train!, validation, test };
  return { handover, scratch };
}

async function store(dataset: Dataset, scratch: Scratch): Promise<Stored> {
  if (dataset instanceof StreamedDataset) return { index: dataset.index, windowBytes: dataset.windowBytes };
  const writer = new BlockWriter(scratch, BLOCK_BYTES);
  for await (const rows of dataset.pieces()) for (const slice of inSlices(rows, BLOCK_BYTES)) await writer.add(slice);
  return { index: await writer.finish() };
}

/** In a process that has inherited the scratch file as `fd`. */
export async function takeOver({ folder, ...handover }: Handover, fd: number): Promise<LoadedData> {
  const scratch = new Scratch(folder, fd);
  const open = async ({ index, windowBytes }: Stored): Promise<Dataset> =>
    windowBytes === undefined
      ? new HeldDataset(await readBlocks(scratch, index, range(index.counts.length)))
      : new StreamedDataset(scratch, index, windowBytes);
  return withClose({
    ...handover,
    train: await open(handover.train),
    validation: handover.validation && (await open(handover.validation)),
    test: handover.test && (await open(handover.test)),
    scratch,
  });
}
