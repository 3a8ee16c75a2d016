// A user's program. It is compiled strictly against the installed package, and run beside the run "run" of the digits.
import {
  defineLayer,
  defineOptimizer,
  type Job,
  loadModel,
  type Network,
  type Prediction,
  train,
  UsageError,
} from "scull";
import { Communicator } from "scull/collective";
import { type Found, HashTable } from "scull/embedding";
import * as t from "scull/tensor";

function expectEqual<T>(found: T, expected: T): void {
  if (found !== expected) throw new Error(`expected ${expected}, found ${found}`);
}

const model = await loadModel("run");
const one = Array.from({ length: 64 }, (_, pixel) => (pixel % 8 === 3 || pixel % 8 === 4 ? 16 : 0));
const { label }: Prediction = await model.predict(one);
expectEqual(label, "1");
expectEqual(await model.predict([]).catch((error) => error instanceof UsageError), true);
await model.dispose();

export const scaled = defineLayer<{ by: number }>({ type: "scaled", build: ([x], _, { by }) => t.mul(x, by) });
const job: Job = {
  data: { format: "csv", header: false, train: "examples/digits/optdigits.tes.gz" },
  inputs: { pixels: { type: "dense", columns: ["0..63"] }, label: { type: "class", column: 64 } },
  layers: { small: scaled({ input: "pixels", by: 0.1 }), out: { type: "fc", size: 10 } },
  cost: { type: "crossEntropy", label: "label" },
  optimizer: { type: "adam", learningRate: 0.01 },
  train: { passes: 1, batchSize: 599 },
};
expectEqual((await train(job, { out: "own", device: "cpu" })).step, 3);

// A tensor of one entry is a tensor of the other.
export const signum = defineOptimizer({ type: "signum", update: ({ gradient }) => ({ direction: t.sign(gradient) }) });
void ((network: Network<"x">, x: t.Tensor) => t.mean(network.apply({ x })).shape);
void ((): Job => ({ ...job, data: { format: "reader", train: "a", reader: (file) => [{ size: file.length }] } }));

const sums = (await Communicator.all(2)).map(async (member) => {
  const data = Float32Array.of(member.rank + 1);
  await member.allReduce(data);
  await member.close();
  return data[0];
});
expectEqual((await Promise.all(sums)).join(), "3,3");

const table = await HashTable.create({ dim: 2, capacity: 128, device: "cpu" });
await table.insertOrAssign(BigUint64Array.of(7n), Float32Array.of(1, 2));
const { values }: Found = await table.find(BigUint64Array.of(7n));
expectEqual(values.join(), "1,2");
await table.close();

// @ts-expect-error Types that had decayed to `any` would accept this.
void (() => table.find([7]));
// @ts-expect-error
void (() => loadModel("run", { device: "gpu" }));
// @ts-expect-error
void (() => Communicator.all("two"));

// @ts-expect-error
void (() => train({ ...job, layers: { out: { type: "fc", size: "ten" } } }, { out: "own" }));
// @ts-expect-error
void (() => scaled({ bye: 2 }));
// @ts-expect-error
void (() => t.add("one", 1));

console.log("done");
