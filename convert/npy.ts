// Writes a saved model's tensors as NumPy's .npy files, with an index of their names.

import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { z } from "zod";
import { dequantized, RunFolder } from "../checkpoint/index.js";
import type { Shape } from "../compute/index.js";
import { refuseUrl, replaceFile, replaceFolder, type TensorReader } from "../files/index.js";
import { replaceableFolder } from "./out-folder.js";
import { rawTensor } from "./raw-tensor.js";

const INDEX = "index.json";
const indexSchema = z.object({
  format: z.literal("scull-npy"),
  version: z.literal(1),
  /** Each tensor's file. */
  tensors: z.record(z.string(), z.string()),
});

const DESCRIPTORS = { F32: "<f4", U64: "<u8", U8: "|u1" };
type DType = keyof typeof DESCRIPTORS;

/** File systems allow 255 bytes, of which the endings need some. */
const LONGEST_STEM = 200;

/** Replaces `out` if that is empty or an earlier export. Returns the number of tensors. */
export async function writeNpyFolder(path: string, out: string): Promise<number> {
  refuseUrl(path);
  const folder = await replaceableFolder(out, exportedFilesIn);
  const model = await new RunFolder(path).openModel();
  try {
    const tensors = dequantized(path, model.tensors);
    const files = fileNames([...tensors.tensors.keys()]);
    const index: z.output<typeof indexSchema> = { format: "scull-npy", version: 1, tensors: Object.fromEntries(files) };
    await replaceFolder(folder, async (temporary) => {
      for (const [name, file] of files)
        await replaceFile(join(temporary, file), (handle) => writeFile(handle, encodeNpy(tensors, name)));
      await replaceFile(join(temporary, INDEX), (handle) => handle.writeFile(`${JSON.stringify(index, null, 2)}\n`));
    });
    return files.size;
  } finally {
    await model.tensors.close();
  }
}

async function exportedFilesIn(out: string): Promise<string[]> {
  const { tensors } = indexSchema.parse(JSON.parse(await readFile(join(out, INDEX), "utf8")));
  return [INDEX, ...Object.values(tensors)];
}

/** Names that every system allows, and that differ in more than their letter case. */
function fileNames(tensors: readonly string[]): Map<string, string> {
  const escaped = (text: string): string => Buffer.from(text).toString("hex").toUpperCase().replaceAll(/../g, "%$&");
  const uses = new Map<string, number>();
  return new Map(
    tensors.map((name) => {
      const stem = name
        .replaceAll(/[^\w.-]+/g, escaped)
        // Windows takes these for devices, whatever follows the dot.
        .replace(/^(?=(?:con|prn|aux|nul|com\d|lpt\d)\.)./i, escaped)
        .slice(0, LONGEST_STEM);
      const use = (uses.get(stem.toLowerCase()) ?? 0) + 1;
      uses.set(stem.toLowerCase(), use);
      return [name, `${stem}${use > 1 ? `~${use}` : ""}.npy`];
    }),
  );
}

async function* encodeNpy(file: TensorReader, name: string): AsyncGenerator<Uint8Array> {
  const { dtype, shape } = file.tensors.get(name) as { dtype: DType; shape: Shape };
  yield headerOf(dtype, shape);
  yield* rawTensor(file, name).chunks();
}

/** Of version 1.0: a mark, a 16-bit length, and a Python dictionary that is padded so that the data starts at 64n. */
function headerOf(dtype: DType, shape: Shape): Buffer {
  const sizes = shape.map((size) => `${size},`).join(" ");
  const text = `\x93NUMPY\x01\x00..{'descr': '${DESCRIPTORS[dtype]}', 'fortran_order': False, 'shape': (${sizes})}`;
  const header = Buffer.from(`${text.padEnd(text.length | 63)}\n`, "latin1");
  header.writeUInt16LE(header.length - 10, 8);
  return header;
}
