// Gives text to the values of Parquet columns that hold bytes and do not say what they mean.

import { isUtf8 } from "node:buffer";
import type { SchemaTree } from "hyparquet";

/** Whether a column, or a field within it, holds bytes that the library leaves as they are. */
export function holdsBytes({ element, children }: SchemaTree): boolean {
  if (children.length > 0) return children.some(holdsBytes);
  const annotation = element.converted_type ?? element.logical_type?.type;
  const isBytes = element.type === "BYTE_ARRAY" || element.type === "FIXED_LEN_BYTE_ARRAY";
  return isBytes && annotation !== "UTF8" && annotation !== "STRING" && annotation !== "DECIMAL";
}

/**
 * Older writers store strings as plain bytes, so UTF-8 is text. Other bytes become hexadecimal. Each value decides for
 * itself, so that it has the same text in every file.
 */
export function withBytesAsText(value: unknown): unknown {
  if (value instanceof Uint8Array) {
    return Buffer.from(value.buffer, value.byteOffset, value.length).toString(isUtf8(value) ? "utf8" : "hex");
  }
  if (Array.isArray(value)) return value.map(withBytesAsText);
  if (typeof value !== "object" || value === null || value instanceof Date || ArrayBuffer.isView(value)) return value;
  return Object.fromEntries(Object.entries(value).map(([key, field]) => [key, withBytesAsText(field)]));
}
