// Reads zip archives. Only a job that reads one loads this file and its library.

import { crc32 } from "node:zlib";
import { type Entry, fromBufferPromise, openPromise, type ZipFile } from "yauzl";
import { checkExpansion, limits } from "../limits.js";

const LISTED_ENTRIES = 10;

/** Yields the content of the one data file in the archive. Errors do not name `path`. */
export async function* readZipped(path: string): AsyncGenerator<Buffer, void> {
  const archive = await open(path);
  try {
    const entry = dataEntry(await readEntries(archive));
    checkExpansion(entry.compressedSize, entry.uncompressedSize);
    yield* readEntry(archive, entry);
  } finally {
    archive.close();
  }
}

/** The name of the one data file in the archive. Errors do not name `path`. */
export async function zippedName(path: string): Promise<string> {
  const archive = await open(path);
  try {
    return dataEntry(await readEntries(archive)).fileName;
  } finally {
    archive.close();
  }
}

/**
 * Throws unless every entry is whole and of its stated size. `check` sees them before any is decompressed, and
 * `readerOf` returns the function that receives an entry's content.
 */
export async function verifyArchive(
  bytes: Buffer,
  check: (entries: readonly Entry[]) => void,
  readerOf: (name: string) => (piece: Buffer) => void,
): Promise<void> {
  const archive = await fromBufferPromise(bytes).catch(damaged);
  const entries = await readEntries(archive);
  check(entries);
  for (const entry of entries) {
    const read = readerOf(entry.fileName);
    for await (const piece of readEntry(archive, entry)) read(piece);
  }
}

function damaged(cause: NodeJS.ErrnoException): never {
  if (cause.syscall) throw cause;
  throw new Error(`the file is damaged or cut short, or is not a zip archive (${cause.message})`, { cause });
}

function open(path: string): Promise<ZipFile> {
  return openPromise(path, { autoClose: false }).catch(damaged);
}

async function readEntries(archive: ZipFile): Promise<Entry[]> {
  if (archive.entryCount > limits.zipEntries) {
    throw new Error(`expected at most ${limits.zipEntries} entries in the archive, found ${archive.entryCount}`);
  }
  const entries: Entry[] = [];
  try {
    for await (const entry of archive.eachEntry()) entries.push(entry);
  } catch (error) {
    damaged(error as Error);
  }
  return entries;
}

function dataEntry(entries: readonly Entry[]): Entry {
  // Folders, and what macOS and other tools add unasked.
  const files = entries.filter(({ fileName }) => !/\/$|(?:^|\/)(?:__MACOSX\/|\.(?!\/))/.test(fileName));
  if (files.length === 1) return files[0];
  const names = (files.length > 0 ? files : entries).map(({ fileName }) => JSON.stringify(fileName));
  const list = names.slice(0, LISTED_ENTRIES).join(", ") + (names.length > LISTED_ENTRIES ? ", …" : "");
  const found =
    files.length > 0 ? `${files.length}: ${list}; unpack it, and name the files` : `none${list && ` among ${list}`}`;
  throw new Error(`expected one data file in the archive, found ${found}`);
}

/** The library stops an entry that outgrows its stated size, but leaves the checksum to its caller. */
async function* readEntry(archive: ZipFile, entry: Entry): AsyncGenerator<Buffer> {
  const name = JSON.stringify(entry.fileName);
  if (entry.isEncrypted()) throw new Error(`${name} is encrypted; unpack the archive with its password`);
  if (!entry.canDecodeFileData()) {
    throw new Error(`${name} is compressed by method ${entry.compressionMethod}, not by Deflate; unpack the archive`);
  }
  let checksum = 0;
  try {
    for await (const piece of (await archive.openReadStreamPromise(entry)) as AsyncIterable<Buffer>) {
      checksum = crc32(piece, checksum);
      yield piece;
    }
  } catch (error) {
    damaged(error as Error);
  }
  if (checksum !== entry.crc32) throw new Error(`the file is damaged: ${name} does not match its checksum`);
}
