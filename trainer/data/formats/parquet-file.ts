// One Parquet file, read a row group at a time. Only a job that reads Parquet loads this file and its libraries.

import { asyncBufferFromFile, parquetMetadataAsync, parquetScan, parquetSchema } from "hyparquet";
import type { FileMetaData, ParquetScan } from "hyparquet";
import { compressors } from "hyparquet-compressors";
import { UsageError } from "../../errors.js";
import { limits } from "../limits.js";

export interface RowGroup {
  /** The number of its first row in the file, from 0. */
  first: number;
  count: number;
  /** The values of each column that was asked for. */
  values: ArrayLike<unknown>[];
}

/** A date reads as it does in the name of a partition's folder. */
const parsers = { dateFromDays: (days: number): string => new Date(days * 86_400_000).toISOString().split("T")[0] };

export class ParquetFile {
  static async open(path: string): Promise<ParquetFile> {
    try {
      const file = await asyncBufferFromFile(path);
      const metadata: FileMetaData = await parquetMetadataAsync(file);
      const names = parquetSchema(metadata).children.map(({ element }) => element.name);
      return new ParquetFile(path, names, await parquetScan({ file, metadata, compressors, parsers }));
    } catch (cause) {
      throw new UsageError(`${path}: expected a whole Parquet file (${(cause as Error).message})`, { cause });
    }
  }

  private constructor(
    private readonly path: string,
    readonly names: readonly string[],
    private readonly scan: ParquetScan,
  ) {}

  async *rowGroups(columns: readonly string[]): AsyncGenerator<RowGroup> {
    let first = 0;
    for (const group of this.scan.metadata.row_groups) {
      const count = Number(group.num_rows);
      const size = group.columns
        .flatMap(({ meta_data: chunk }) => (chunk && columns.includes(chunk.path_in_schema[0]) ? chunk : []))
        .reduce((sum, chunk) => sum + Number(chunk.num_values), 0);
      if (size > limits.rowGroupValues) {
        const expected = `at most ${limits.rowGroupValues} values to read in a row group`;
        throw new UsageError(
          `${this.path}: expected ${expected}, found ${size}; write the file with smaller row groups`,
        );
      }
      const values: ArrayLike<unknown>[] = [];
      for (const column of columns) values.push(await this.#readColumn(column, first, count));
      yield { first, count, values };
      first += count;
    }
  }

  async #readColumn(column: string, first: number, count: number): Promise<ArrayLike<unknown>> {
    try {
      const values = await this.scan.readColumn({ column, rowStart: first, rowEnd: first + count });
      if (values.length !== count) throw new Error(`found ${values.length} values`);
      return values;
    } catch (cause) {
      const place = `${this.path}, rows ${first + 1} to ${first + count}, column ${JSON.stringify(column)}`;
      throw new UsageError(`${place}: the data is damaged, or of an unknown kind (${(cause as Error).message})`, {
        cause,
      });
    }
  }
}
