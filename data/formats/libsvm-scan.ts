// Scans a LIBSVM file a read at a time, on other threads if it is large.

import { stat } from "node:fs/promises";
import { availableCores } from "../../compute/index.js";
import { WorkerClient } from "../../util/index.js";
import { isCompressed } from "../io/bytes.js";
import { readLineBlocks, readUtf8 } from "../io/lines.js";
import { mapAhead } from "../io/prefetch.js";
import { PlainScanner, type ScannedBlock, type ScanRequest } from "./libsvm-plain.js";

/** More threads would only wait for the main thread. */
const MAX_THREADS = 8;
/** A thread takes about as long to start and warm up as to scan a quarter of this. */
const BYTES_PER_THREAD = 2 ** 25;
/** The usual factor by which compression shrinks LIBSVM text. */
const COMPRESSION_RATIO = 3;
/** No thread starts before this, since a guess at the encoding reads no further. */
const FIRST_BYTES = 3 * 2 ** 20;

/** Scanners are kept for the next file, since the garbage collector does not count shared memory and frees it late. */
const spare: PlainScanner[] = [];

/** The number of threads worth starting. A pipe has no size, and so is never read ahead of its rows' use. */
export async function chooseThreadCount(path: string): Promise<number> {
  // The read reports a bad path.
  const { size } = await stat(path).catch(() => ({ size: 0 }));
  const bytes = isCompressed(path) ? COMPRESSION_RATIO * size : size;
  const cores = availableCores();
  return cores > 1 ? Math.min(cores, MAX_THREADS, Math.floor(bytes / BYTES_PER_THREAD)) : 0;
}

/** Yields the blocks of `readLineBlocks` with their plain lines scanned. They are valid until the next are asked for. */
export async function* scanFile(path: string, threadCount: number, encoding?: string): AsyncGenerator<ScannedBlock[]> {
  const threads: WorkerClient<ScanRequest, number[]>[] = [];
  /** The scanners in use, in the order of their reads. */
  const busy: PlainScanner[] = [];
  let bytes = 0;
  let turn = 0;

  async function scan({ blocks }: { blocks: readonly Buffer[] }): Promise<ScannedBlock[]> {
    const length = blocks.reduce((sum, block) => sum + block.length, 0);
    const scanner = PlainScanner.withCapacity(length, spare.pop());
    busy.push(scanner);
    const ends = scanner.load(blocks);
    if (threadCount === 0 || (bytes += length) <= FIRST_BYTES) return scanner.blocks(ends, scanner.scan(ends));
    const thread = (threads[turn++ % threadCount] ??= new WorkerClient(
      new URL("./libsvm-worker.js", import.meta.url),
      "a thread that reads data",
    ));
    return scanner.blocks(ends, await thread.call({ memory: scanner.memory, ends }));
  }

  try {
    for await (const blocks of mapAhead(readLineBlocks(readUtf8(path, encoding)), scan, () => 2 * threads.length)) {
      yield blocks;
      spare.push(busy.shift()!);
    }
  } finally {
    await Promise.all(threads.map((thread) => thread.close()));
    spare.push(...busy);
  }
}
