// Combines a run's model and its checkpoint, for when the model holds the best pass's weights or an average, and not
// the last ones. The weights come from the model, and the optimizer's state from the checkpoint.

import { product } from "../../compute/index.js";
import { DistinctKeys } from "../../embedding/index.js";
import type { TensorReader } from "../../files/index.js";
import { isWithin } from "../../gradientmachine/index.js";
import { AVERAGES, isLazy, optimizerOf } from "../../optimizers/index.js";
import type { EarlierTables } from "../pending-decay.js";
import { tensorName } from "../weights/specs.js";
import { computedTensor, LazyStateDict, lazyTensor, lazyTensors } from "../weights/state-dict.js";
import type { LazyTensor, StateDict } from "../weights/state-dict.js";

/** Closing the result closes `checkpoint` and `model`. */
export async function withModelWeights(
  file: string,
  checkpoint: TensorReader,
  model: StateDict,
  { tables, optimizer }: EarlierTables,
): Promise<StateDict> {
  const tensors = lazyTensors(model);
  const owners = [...model.tensors.keys()].filter((name) => model.tensors.get(name)!.dtype === "F32");
  const names = [...checkpoint.tensors.keys()];
  for (const owner of owners) {
    const table = tables.find(({ name }) => name === owner);
    // FTRL's state determines the weights, and a model's rows have no decay pending.
    const stale: string[] = [
      ...AVERAGES,
      ...(checkpoint.tensors.has(tensorName(owner, "linear")) ? ["linear", "squares"] : []),
      ...(table && isLazy(table, optimizerOf(table, optimizer)) ? ["lastStep"] : []),
    ];
    const rows = table?.capacity ? await matchRowsByKey(tensorName(owner, "keys"), model, checkpoint) : undefined;
    for (const name of names.filter((one) => isWithin(one, owner) && !tensors.has(one) && !one.endsWith(".best"))) {
      const part = name.slice(owner.length + 1);
      const stored = lazyTensor(checkpoint, name);
      const isByRow = rows && !part.startsWith("candidates") && part !== "ids";
      if (!stale.includes(part)) tensors.set(name, isByRow ? gatherRows(stored, rows) : stored);
    }
  }
  const close = (): Promise<void> => model.close().finally(() => checkpoint.close());
  return new LazyStateDict(file, tensors, { metadata: checkpoint.metadata, close });
}

/** For each of the model's keys, its row in the checkpoint, or a number past the last. Undefined if all rows agree. */
async function matchRowsByKey(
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

/** Gathers `rows` of the tensor. A row past its end is zeros. */
function gatherRows(tensor: LazyTensor, rows: Uint32Array): LazyTensor {
  const shape = tensor.shape.with(0, rows.length);
  const Values = tensor.dtype === "U64" ? BigUint64Array : Float32Array;
  const rowBytes = Values.BYTES_PER_ELEMENT * product(shape.slice(1));
  const result = computedTensor(shape, async () => {
    const all = new Uint8Array(await tensor.read(0, product(tensor.shape)));
    const some = new Uint8Array(rows.length * rowBytes);
    rows.forEach((row, at) => some.set(all.subarray(row * rowBytes, (row + 1) * rowBytes), at * rowBytes));
    return new Values(some.buffer);
  });
  return { ...result, dtype: tensor.dtype };
}
