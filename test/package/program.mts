// A user's program. It is compiled strictly against the installed package, and run beside the run "run" of the digits.
import { loadModel, type Prediction, UsageError } from "scull";
import { Communicator } from "scull/collective";
import { type Found, HashTable } from "scull/embedding";

function expectEqual<T>(found: T, expected: T): void {
  if (found !== expected) throw new Error(`expected ${expected}, found ${found}`);
}

const model = await loadModel("run");
const one = Array.from({ length: 64 }, (_, pixel) => (pixel % 8 === 3 || pixel % 8 === 4 ? 16 : 0));
const { label }: Prediction = await model.predict(one);
expectEqual(label, "1");
expectEqual(await model.predict([]).catch((error) => error instanceof UsageError), true);
await model.dispose();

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

console.log("done");
