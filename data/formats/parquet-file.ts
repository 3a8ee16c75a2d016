// One Parquet file, read a row group at a time. Only a job that reads Parquet loads this file and its libraries.

import { asyncBufferFromFile, parquetMetadataAsync, parquetRead, parquetSchema } from "hyparquet";
import type { AsyncBuffer, ColumnMetaData, DecodedArray, FileMetaData } from "hyparquet";
import { compressors } from "hyparquet-compressors";
import { UsageError } from "../../files/index.js";
import { limits } from "../limits.js";
import { holdsBytes, withBytesAsText } from "./parquet-bytes.js";
import { verifyPages } from "./parquet-checksums.js";

/** Consecutive rows. */
export interface Run {
  /** The number of its first row in the file, from 0. */
  first: number;
  count: number;
  /** The values of each column that was asked for. */
  values: ArrayLike<unknown>[];
}

const utf8 = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });

const parsers = {
  /** A date reads as it does in the name of a partition's folder. */
  dateFromDays: (days: number): string => new Date(days * 86_400_000).toISOString().split("T")[0],
  /** The library replaces bytes that are not UTF-8, which would make different strings the same. */
  stringFromBytes: (bytes: Uint8Array): string => bytes && utf8.decode(bytes),
};

/** A damaged footer may point anywhere. The library reads ahead, where nothing would catch a failure. */
function clamped(file: AsyncBuffer): AsyncBuffer {
  const { byteLength } = file;
  return {
    byteLength,
    slice: (start, end = byteLength) =>
      start >= 0 && start < end && end <= byteLength ? file.slice(start, end) : new ArrayBuffer(0),
  };
}

/** Cuts `count` rows wherever a page of any column ends. Joining the pages would take longer than decoding them. */
function* runsOf(first: number, count: number, columns: DecodedArray[][]): Generator<Run> {
  const cursors = columns.map((pages) => ({ pages, offset: 0 }));
  for (let done = 0; done < count;) {
    const length = cursors.reduce(
      (least, { pages, offset }) => Math.min(least, pages[0].length - offset),
      count - done,
    );
    yield {
      first: first + done,
      count: length,
      values: cursors.map(({ pages, offset }) => pages[0].slice(offset, offset + length)),
    };
    done += length;
    for (const cursor of cursors) {
      cursor.offset = (cursor.offset + length) % cursor.pages[0].length;
      if (cursor.offset === 0) cursor.pages.shift();
    }
  }
}

export class ParquetFile {
  static async open(path: string): Promise<ParquetFile> {
    try {
      const file = clamped(await asyncBufferFromFile(path));
      const metadata = await parquetMetadataAsync(file);
      const { children } = parquetSchema(metadata);
      const names = children.map(({ element }) => element.name);
      if (names.some((name) => typeof name !== "string")) throw new Error("a column has no name");
      const byteColumns = new Set(children.filter(holdsBytes).map(({ element }) => element.name));
      return new ParquetFile(path, names, byteColumns, { file, metadata });
    } catch (cause) {
      throw new UsageError(`${path}: expected a whole Parquet file (${(cause as Error).message})`, { cause });
    }
  }

  private constructor(
    private readonly path: string,
    readonly names: readonly string[],
    private readonly byteColumns: ReadonlySet<string>,
    private readonly source: { file: AsyncBuffer; metadata: FileMetaData },
  ) {}

  async *read(columns: readonly string[]): AsyncGenerator<Run> {
    let first = 0;
    for (const group of this.source.metadata.row_groups) {
      const count = Number(group.num_rows);
      const chunks = group.columns.flatMap(({ meta_data: chunk }) =>
        chunk && columns.includes(chunk.path_in_schema[0]) ? chunk : [],
      );
      const size = chunks.reduce((sum, chunk) => sum + Number(chunk.num_values), 0);
      if (size > limits.rowGroupValues) {
        const expected = `at most ${limits.rowGroupValues} values to read in a row group`;
        throw new UsageError(
          `${this.path}: expected ${expected}, found ${size}; write the file with smaller row groups`,
        );
      }
      const pages: DecodedArray[][] = [];
      for (const column of columns) pages.push(await this.#readPages(column, chunks, first, count));
      yield* runsOf(first, count, pages);
      first += count;
    }
  }

  async #readPages(
    column: string,
    chunks: readonly ColumnMetaData[],
    first: number,
    count: number,
  ): Promise<DecodedArray[]> {
    try {
      for (const chunk of chunks) if (chunk.path_in_schema[0] === column) await verifyPages(this.source.file, chunk);
      const pages: DecodedArray[] = [];
      await parquetRead({
        ...this.source,
        compressors,
        parsers,
        utf8: false,
        columns: [column],
        rowStart: first,
        rowEnd: first + count,
        onChunk: ({ columnData }) => pages.push(columnData),
      });
      const found = pages.reduce((sum, { length }) => sum + length, 0);
      if (found !== count) throw new Error(`found ${found} values`);
      const filled = pages.filter(({ length }) => length > 0);
      return this.byteColumns.has(column)
        ? filled.map((page) => Array.from(page as unknown[], withBytesAsText))
        : filled;
    } catch (cause) {
      const place = `${this.path}, rows ${first + 1} to ${first + count}, column ${JSON.stringify(column)}`;
      throw new UsageError(`${place}: the data is damaged, or of an unknown kind (${(cause as Error).message})`, {
        cause,
      });
    }
  }
}
