// Writes predicted masks as PNG files.

import { mkdir } from "node:fs/promises";
import { join } from "node:path";
import { rethrowWithPath } from "../files/index.js";
import type { Prediction } from "../inference/index.js";
import { writeOutFile } from "./out-file.js";

/** Saves each row's mask as ROW.png, counted from 1, and gives its prediction with that path in place of the pixels. */
export async function* saveMasks(batches: AsyncIterable<Prediction[]>, folder: string): AsyncGenerator<Prediction[]> {
  const { default: sharp } = await import("sharp");
  await mkdir(folder, { recursive: true }).catch(rethrowWithPath(folder));
  let rows = 0;
  for await (const batch of batches) {
    const saved: Prediction[] = [];
    for (const prediction of batch) {
      const lines = prediction.output as Float32Array[];
      const raw = { height: lines.length, width: lines[0].length, channels: 1 } as const;
      const pixels = new Uint8Array(raw.height * raw.width);
      lines.forEach((line, y) => pixels.set(line, y * raw.width));
      const path = join(folder, `${++rows}.png`);
      await writeOutFile(path, [await sharp(pixels, { raw }).toColourspace("b-w").png().toBuffer()]);
      saved.push({ ...prediction, output: [], label: path });
    }
    yield saved;
  }
}
