// Reads the files that a search needs besides its queries: the candidates, and a log of what users have had.

import type { RunMetadata } from "../../checkpoint/index.js";
import {
  columnsOf,
  type FileSet,
  nameOf,
  readRows,
  type RowSelection,
  sourceColumnOf,
  windowOf,
  withoutReshaping,
} from "../../data/index.js";
import { UsageError } from "../../files/index.js";
import type { Network } from "../../gradientmachine/index.js";
import { Catalogue, SeenItems } from "./interactions.js";

/**
 * Reads a file with a row for each item or event, whatever windows or groups training made of its own. With
 * `hasOneToken`, a cell of a sequence is one token, even if it has spaces.
 */
function readPlainRows(
  { job, encoding }: RunMetadata<"model">,
  files: FileSet,
  selection: RowSelection,
  hasOneToken: boolean,
): ReturnType<typeof readRows> {
  const plain = Object.entries(encoding).map(([name, one]) => {
    const placement = one.placement && { ...one.placement, columns: one.placement.columns.map(sourceColumnOf) };
    return [name, windowOf(job.data) ? { ...one, placement } : one] as const;
  });
  const inputs = Object.entries(job.inputs).map(([name, options]) => {
    const isCut = hasOneToken && "sequence" in options && options.sequence;
    return [name, isCut ? { ...options, separator: "\0" } : options] as const;
  });
  const spec = { data: withoutReshaping(job.data), inputs: Object.fromEntries(inputs) };
  return readRows(spec, Object.fromEntries(plain), files, selection);
}

/** `ids` are the items as the files write them, by their numbers in the catalogue. */
export async function readCandidates(
  metadata: RunMetadata<"model">,
  network: Network,
  files: FileSet,
): Promise<{ catalogue: Catalogue; ids: string[] }> {
  const { item, isSequential } = network.retrieval!;
  const [column] = metadata.encoding[item].placement?.columns ?? columnsOf(item, metadata.job.inputs[item]);
  const catalogue = new Catalogue(network);
  const ids: string[] = [];
  const selection = {
    inputs: catalogue.inputs,
    keep: [String(sourceColumnOf(column))],
    constraints: network.constraints,
  };
  for await (const piece of readPlainRows(metadata, files, selection, isSequential)) {
    const items = piece.values[item];
    if ("starts" in items && items.starts.some((start, row) => start !== row))
      throw new UsageError(`${nameOf(files)}: expected one item in each row of the candidates`);
    // A slice of a file's text would hold its whole block in memory.
    for (const id of structuredClone(catalogue.add(piece).map((row) => piece.kept[row][0].trim()))) ids.push(id);
  }
  return { catalogue, ids };
}

export async function readSeen(metadata: RunMetadata<"model">, network: Network, files?: FileSet): Promise<SeenItems> {
  const { user, item, repeats } = network.retrieval!;
  const seen = new SeenItems(network);
  if (files === undefined) return seen;
  if (user === undefined || repeats) {
    const why = repeats
      ? "has `repeats: true`"
      : "names no `user`; the items in a row's own history are always left out";
    throw new UsageError(`${nameOf(files)}: a log of seen items has no use, since the model's cost ${why}`);
  }
  const wasGrouped = "groupBy" in metadata.job.data && metadata.job.data.groupBy !== undefined;
  const selection = { inputs: [user, item], histories: [item] };
  for await (const piece of readPlainRows(metadata, files, selection, wasGrouped)) seen.add(piece);
  return seen;
}
