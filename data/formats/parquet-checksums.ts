// Verifies the checksums of Parquet pages, which the library parses and does not use.

import { crc32 } from "node:zlib";
import type { AsyncBuffer, ColumnMetaData } from "hyparquet";
import { parquetHeader } from "hyparquet/src/column.js";

/** Throws if a page of the column chunk has a checksum that its bytes do not match. */
export async function verifyPages(file: AsyncBuffer, chunk: ColumnMetaData): Promise<void> {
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
