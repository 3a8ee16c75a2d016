// Blocks of headers, in HPACK (RFC 7541).

import { createRequire } from "node:module";
import type { Duplex } from "node:stream";

export type Headers = Readonly<Record<string, string>>;

interface Hpack {
  readonly compressor: { create(options: object): Duplex };
  readonly decompressor: { create(options: object): Duplex & { execute(): void } };
}

/** It is loaded on first use, since a lone trainer never needs it. */
const hpack = (): Hpack => createRequire(import.meta.url)("hpack.js");

const DEFAULT_TABLE = { table: { maxSize: 4096 } };
/** Sets the size of the dynamic table to 0, which suits whatever limit the peer has. */
const NO_TABLE = Uint8Array.of(0x20);

/** No field is indexed, so a block may be sent any number of times, on any connection. */
export function encodeHeaders(headers: Headers): Buffer {
  const compressor = hpack().compressor.create(DEFAULT_TABLE);
  compressor.write(Object.entries(headers).map(([name, value]) => ({ name, value, neverIndex: true, huffman: false })));
  return Buffer.concat([NO_TABLE, compressor.read() as Buffer]);
}

/** A block may refer to earlier ones, so one decoder must get all of a connection's, in order. It throws at a malformed one. */
export function createHeaderDecoder(): (block: Buffer) => Headers {
  const decompressor = hpack().decompressor.create(DEFAULT_TABLE);
  return (block) => {
    if (block.length > 0) decompressor.write(block);
    decompressor.execute();
    const headers: Record<string, string> = {};
    for (let field; (field = decompressor.read() as { name: string; value: string } | null);)
      headers[field.name] = field.value;
    return headers;
  };
}
