// One Parquet file, read a row group at a time. Only a job that reads Parquet loads this file and its libraries.

import { isUtf8 } from "node:buffer";
import { crc32 } from "node:zlib";
import { asyncBufferFromFile, parquetMetadataAsync, parquetRead, parquetSchema } from "hyparquet";
import type { AsyncBuffer, ColumnMetaData, DecodedArray, FileMetaData, SchemaTree } from "hyparquet";
import { compressors } from "hyparquet-compressors";
import { parquetHeader } from "hyparquet/src/column.js";
import { UsageError } from "../../files/index.js";
import { asBytes } from "../../util/index.js";
import { DAY_MS } from "../cells/dates.js";
import { limits } from "../limits.js";

/** Consecutive rows. */
interface ColumnBatch {
  /** The number of its first row in the file, from 0. */
  first: number;
  count: number;
  /** The values of each column that was asked for. */
  values: ArrayLike<unknown>[];
}

const utf8 = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });

const parsers = {
  /** A date reads as it does in the name of a partition's folder. */
  dateFromDays: (days: number): string => new Date(days * DAY_MS).toISOString().split("T")[0],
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
function* splitAtPages(first: number, count: number, columns: DecodedArray[][]): Generator<ColumnBatch> {
  const cursors = columns.map((pages) => ({ pages, offset: 0 }));
  for (let done = 0; done < count;) {
    const length = Math.min(count - done, ...cursors.map(({ pages, offset }) => pages[0].length - offset));
    const values = cursors.map(({ pages, offset }) => pages[0].slice(offset, offset + length));
    yield { first: first + done, count: length, values };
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

  async *read(columns: readonly string[]): AsyncGenerator<ColumnBatch> {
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
      yield* splitAtPages(first, count, pages);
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
      const { message } = cause as Error;
      throw new UsageError(`${place}: the data is damaged, or of an unknown kind (${message})`, { cause });
    }
  }
}

/** Throws if a page of the column chunk has a checksum that its bytes do not match. The library ignores them. */
async function verifyPages(file: AsyncBuffer, chunk: ColumnMetaData): Promise<void> {
  const start = Number(chunk.dictionary_page_offset || chunk.data_page_offset);
  const bytes = await file.slice(start, start + Number(chunk.total_compressed_size));
  const reader = { view: new DataView(bytes), offset: 0 };
  for (let values = 0; values < chunk.num_values && reader.offset < bytes.byteLength;) {
    const header = parquetHeader(reader);
    const page = new Uint8Array(bytes, reader.offset, header.compressed_page_size);
    // Thrift stores the checksum with a sign.
    if (header.crc !== undefined && crc32(page) !== header.crc >>> 0) {
      throw new Error("a page does not match its checksum");
    }
    reader.offset += page.length;
    values += (header.data_page_header ?? header.data_page_header_v2)?.num_values ?? 0;
  }
}

/** Whether a column, or a field within it, holds bytes that the library leaves as they are. */
function holdsBytes({ element, children }: SchemaTree): boolean {
  if (children.length > 0) return children.some(holdsBytes);
  const annotation = element.converted_type ?? element.logical_type?.type;
  const isBytes = element.type === "BYTE_ARRAY" || element.type === "FIXED_LEN_BYTE_ARRAY";
  return isBytes && annotation !== "UTF8" && annotation !== "STRING" && annotation !== "DECIMAL";
}

/**
 * Older writers store strings as plain bytes, so UTF-8 is text. Other bytes become hexadecimal. Each value decides for
 * itself, so that it has the same text in every file.
 */
function withBytesAsText(value: unknown): unknown {
  if (value instanceof Uint8Array) return asBytes(value).toString(isUtf8(value) ? "utf8" : "hex");
  if (Array.isArray(value)) return value.map(withBytesAsText);
  if (typeof value !== "object" || value === null || value instanceof Date || ArrayBuffer.isView(value)) return value;
  return Object.fromEntries(Object.entries(value).map(([key, field]) => [key, withBytesAsText(field)]));
}
