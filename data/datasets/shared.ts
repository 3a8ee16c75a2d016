// Passes loaded data from a launcher to the trainers that it starts, through its scratch file, so that they parse nothing,
// and have the same rows whatever becomes of the files.

import { range } from "../../compute/index.js";
import { type LoadedData, withClose } from "../load.js";
import { splitByBytes } from "../rows.js";
import { type BlockIndex, BlockWriter, readBlocks } from "./blocks.js";
import { type Dataset, MemoryDataset } from "./dataset.js";
import { Scratch } from "./scratch.js";
import { StreamedDataset } from "./streamed.js";

const BLOCK_BYTES = 2 ** 20;

interface StoredDataset {
  readonly index: BlockIndex;
  /** Set if the dataset streams. */
  readonly windowBytes?: number;
}

/** The plain JSON that, with the scratch file, holds all that `loadData` found. */
export interface SharedData extends Pick<LoadedData, "encoding" | "notes" | "ids" | "badRows" | "digest"> {
  readonly folder: string;
  readonly train: StoredDataset;
  readonly validation?: StoredDataset;
  readonly test?: StoredDataset;
}

/** Puts all of `data` in its scratch file, so that the caller need keep only that. */
export async function shareData(data: LoadedData): Promise<{ sharedData: SharedData; scratch: Scratch } | undefined> {
  const { encoding, notes, ids, badRows, digest, scratch } = data;
  if (!scratch || data.train.count === 0) return undefined;
  const train = await store(data.train, scratch);
  const validation = data.validation && (await store(data.validation, scratch));
  const test = data.test && (await store(data.test, scratch));
  const sharedData = { encoding, notes, ids, badRows, digest, folder: scratch.folder, train, validation, test };
  return { sharedData, scratch };
}

async function store(dataset: Dataset, scratch: Scratch): Promise<StoredDataset> {
  if (dataset instanceof StreamedDataset) return { index: dataset.index, windowBytes: dataset.windowBytes };
  const writer = new BlockWriter(scratch, BLOCK_BYTES);
  for await (const rows of dataset.pieces())
    for (const slice of splitByBytes(rows, BLOCK_BYTES)) await writer.add(slice);
  return { index: await writer.finish() };
}

/** Opens the data in a process that has inherited the scratch file as `fd`. */
export async function openSharedData({ folder, ...sharedData }: SharedData, fd: number): Promise<LoadedData> {
  const scratch = new Scratch(folder, fd);
  const open = async ({ index, windowBytes }: StoredDataset): Promise<Dataset> =>
    windowBytes === undefined
      ? new MemoryDataset(await readBlocks(scratch, index, range(index.counts.length)))
      : new StreamedDataset(scratch, index, windowBytes);
  return withClose({
    ...sharedData,
    train: await open(sharedData.train),
    validation: sharedData.validation && (await open(sharedData.validation)),
    test: sharedData.test && (await open(sharedData.test)),
    scratch,
  });
}
