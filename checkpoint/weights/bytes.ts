// Reads parts of files without holding them open, since a folder of weights may have more than a process can.

import { open } from "node:fs/promises";
import { blameFile, UsageError } from "../../files/index.js";

/** The bytes are alone in their ArrayBuffer. */
export async function readRange(file: string, start: number, length: number): Promise<Buffer<ArrayBuffer>> {
  const handle = await open(file).catch(blameFile(file));
  try {
    const bytes = Buffer.allocUnsafeSlow(length);
    for (let filled = 0; filled < length;) {
      const { bytesRead } = await handle.read(bytes, filled, Math.min(length - filled, 2 ** 30), start + filled);
      if (bytesRead === 0) throw new UsageError(`${file}: is cut short, at byte ${start + filled}`);
      filled += bytesRead;
    }
    return bytes;
  } finally {
    await handle.close();
  }
}

/** Refuses data of another length than its header gives. */
export function checkLength(place: string, expected: number, found: number): void {
  if (found < expected) throw new UsageError(`${place}: is cut short, with ${found} of ${expected} bytes of data`);
  if (found > expected)
    throw new UsageError(`${place}: ${found - expected} bytes follow its ${expected} bytes of data`);
}
