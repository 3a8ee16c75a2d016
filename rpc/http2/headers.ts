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

const MAX_CACHED_BLOCKS = 64;
const MAX_CACHED_BYTES = 512;

/** Whether a block empties the dynamic table, and then sets no other size, so that it always means the same. */
const usesNoTable = (block: Buffer): boolean => block[0] === NO_TABLE[0] && block[1] >> 5 !== 1;

/** No field is indexed, so a block may be sent any number of times, on any connection. */
export function encodeHeaders(headers: Headers): Buffer {
  const compressor = hpack().compressor.create(DEFAULT_TABLE);
  compressor.write(Object.entries(headers).map(([name, value]) => ({ name, value, neverIndex: true, huffman: false })));
  return Buffer.concat([NO_TABLE, compressor.read() as Buffer]);
}

/** A block may refer to earlier ones, so one decoder must get all of a connection's, in order. It throws at a malformed one. */
export function createHeaderDecoder(): (block: Buffer) => Headers {
  const decompressor = hpack().decompressor.create(DEFAULT_TABLE);
  const decode = (block: Buffer): Headers => {
    if (block.length > 0) decompressor.write(block);
    decompressor.execute();
    const headers: Record<string, string> = {};
    for (let field; (field = decompressor.read() as { name: string; value: string } | null);)
      headers[field.name] = field.value;
    return headers;
  };
  // scull's own calls repeat a few blocks, and decoding those would take most of a small call's time.
  const cache = new Map<string, Headers>();
  return (block) => {
    if (block.length > MAX_CACHED_BYTES || !usesNoTable(block)) return decode(block);
    const key = block.toString("latin1");
    const headers = cache.get(key) ?? decode(block);
    if (cache.size < MAX_CACHED_BLOCKS) cache.set(key, headers);
    return headers;
  };
}
