// Recognises an ONNX model, which users take for weights that can be imported.

import { open } from "node:fs/promises";
import { UsageError } from "./errors.js";
import { rethrowWithPath } from "./system-errors.js";

/** The tags of the fields that may follow `ir_version` in a ModelProto: 2 to 8, of which 5 is a varint. */
const SECOND_TAGS = [0x12, 0x1a, 0x22, 0x28, 0x32, 0x3a, 0x42];

/** ONNX has no signature, but its writers start with field 1, `ir_version`, a small varint. */
export async function refuseOnnx(file: string): Promise<void> {
  const handle = await open(file).catch(rethrowWithPath(file));
  const { buffer: head } = await handle.read(Buffer.alloc(3), 0, 3, 0).finally(() => handle.close());
  if (head[0] !== 0x08 || head[1] === 0 || head[1] >= 0x20 || !SECOND_TAGS.includes(head[2])) return;
  throw new UsageError(
    `${file}: is an ONNX model, which scull writes but does not read; save its weights as safetensors or .npy files`,
  );
}
