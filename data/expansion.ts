// Refuses compressed data that grows far more than real data does.

import { limits } from "./limits.js";

export function checkExpansion(compressedBytes: number, bytes: number): void {
  if (bytes <= Math.max(limits.expandedBytes, limits.expansion * compressedBytes)) return;
  throw new Error(
    `the data decompresses to more than ${limits.expandedBytes} bytes and ${limits.expansion} times its size; ` +
      "if that is right, decompress it first",
  );
}
