// The state from which a run goes on where the earlier one saved other weights than its last: those of its best pass, or
// their average. The weights are the model's, and what the optimizer has learned of their gradients is the checkpoint's.

import { product } from "../../compute/index.js";
import { DistinctKeys } from "../../embedding/index.js";
import { byteCount, type TensorReader } from "../../files/index.js";
import { isWithin } from "../../gradientmachine/index.js";
import { AVERAGES, isLazy, optimizerOf } from "../../optimizers/index.js";
import type { EarlierTables } from "../pending-decay.js";
import { tensorName } from "../saved.js";
import { type Stored, storedIn, StoredWeights, type Weights } from "../weights/weights.js";

/** Closing the result closes both. */
export async function withModelWeights(
  file: string,
  checkpoint: TensorReader,
  model: Weights,
  { tables, optimizer }: EarlierTables,
): Promise<Weights> {
  const tensors = new Map([...model.tensors.keys()].map((name) => [name, storedIn(model, name)]));
  const owners = [...model.tensors.keys()].filter((name) => model.tensors.get(name)!.dtype === "F32");
  const names = [...checkpoint.tensors.keys()];
  for (const owner of owners) {
    const table = tables.find(({ name }) => name === owner);
    // FTRL's state says what the weights are, and a model's rows owe no regularisation.
    const stale: string[] = [
      ...AVERAGES,
      ...(checkpoint.tensors.has(tensorName(owner, "linear")) ? ["linear", "squares"] : []),
      ...(table && isLazy(table, optimizerOf(table, optimizer)) ? ["lastStep"] : []),
    ];
    const rows = table?.capacity ? await rowsOfKeys(tensorName(owner, "keys"), model, checkpoint) : undefined;
    for (const name of names.filter((one) => isWithin(one, owner) && !tensors.has(one) && !one.endsWith(".best"))) {
      const part = name.slice(owner.length + 1);
      const stored = storedIn(checkpoint, name);
      const isByRow = rows && !part.startsWith("candidates") && part !== "ids";
      if (!stale.includes(part)) tensors.set(name, isByRow ? picked(stored, rows) : stored);
    }
  }
  const close = (): Promise<void> => model.close().finally(() => checkpoint.close());
  return new StoredWeights(file, tensors, { metadata: checkpoint.metadata, close });
}

/** For each of the model's keys, its row in the checkpoint, or a number past the last. Nothing, if all are in place. */
async function rowsOfKeys(
  name: string,
  model: TensorReader,
  checkpoint: TensorReader,
): Promise<Uint32Array | undefined> {
  const saved = new Uint32Array(await model.slice(name, "U64"));
  const last = new Uint32Array(await checkpoint.slice(name, "U64"));
  if (Buffer.from(saved.buffer).equals(Buffer.from(last.buffer))) return undefined;
  const numbers = new DistinctKeys((saved.length + last.length) / 2);
  for (let at = 0; at < last.length; at += 2) numbers.add(last[at], last[at + 1]);
  return new Uint32Array(saved.length / 2).map((_, row) => numbers.add(saved[2 * row], saved[2 * row + 1]));
}

/** A row that the tensor lacks is zeros. */
function picked(tensor: Stored, rows: Uint32Array): Stored {
  const shape = tensor.shape.with(0, rows.length);
  const elementBytes = byteCount({ name: "", dtype: tensor.dtype as "F32" | "U64", shape: [1] });
  const rowBytes = elementBytes * product(shape.slice(1));
  let bytes: Promise<Uint8Array> | undefined;
  async function gather(): Promise<Uint8Array> {
    const all = new Uint8Array(await tensor.read(0, product(tensor.shape)));
    const some = new Uint8Array(rows.length * rowBytes);
    rows.forEach((row, at) => some.set(all.subarray(row * rowBytes, (row + 1) * rowBytes), at * rowBytes));
    return some;
  }
  return {
    dtype: tensor.dtype,
    shape,
    read: async (first, count) =>
      (await (bytes ??= gather())).slice(first * elementBytes, (first + count) * elementBytes).buffer,
  };
}
