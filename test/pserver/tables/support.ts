// Made-up clicks, and the tables that runs on them leave.
import { join } from "node:path";
import { Random, range } from "../../../dist/compute/index.js";
import { TensorFile } from "../../../dist/files/index.js";

/** Low ids are the commonest, and the label follows from both. */
export function clicks(rows: number, ids: number, seed = "clicks"): string[] {
  const random = new Random(seed);
  const draw = () => Math.floor(ids ** random.uniform()) - 1;
  return range(rows).map(() => {
    const [user, item] = [draw(), draw()];
    return `${user},${item},${Number((user % 2) + (item % 3) + random.uniform() > 2)}\n`;
  });
}

export const csv = (rows: readonly string[]) => `user,item,click\n${rows.join("")}`;

/** By comparing every click with every other row. */
export function aucOf(scores: readonly number[], rows: readonly string[]): number {
  const [negatives, positives] = ["0", "1"].map((label) => scores.filter((_, i) => rows[i].endsWith(`,${label}\n`)));
  const wins = positives.flatMap((high) => negatives.map((low) => Math.sign(high - low) / 2 + 0.5));
  return wins.reduce((a, b) => a + b) / wins.length;
}

/** With MovieLens's columns. The user, the film and their match each move a rating by a half, up or down. */
export function ratings(count: number, seed: string): string {
  const random = new Random(seed);
  const rows = range(count).map(() => {
    const [user, film] = [60, 80].map((ids) => Math.floor(ids * random.uniform()));
    return `${user},${1000 * film},${2 + (user % 2) + (film % 2) + (((user ^ film) >> 1) & 1)}\n`;
  });
  return `userId,movieId,rating\n${rows.join("")}`;
}

export const JOB = `data: { format: csv, train: clicks.csv }
inputs:
  slots: { type: ids, columns: [user, item], sharedKeys: true }
  click: { type: class, classes: 2 }
layers:
  embed: { type: embedding, size: 4 }
  hidden: { type: fc, size: 8, activation: tanh }
  out: { type: fc, size: 1 }
cost: { type: logistic, label: click }
evaluators: [auc]
optimizer: { type: adagrad, learningRate: 0.1, initialAccumulator: 0.01 }
train: { passes: 2, batchSize: 32 }
`;

export const embed = (options: string) => `layers.embed={type: embedding, size: 4, ${options}}`;

/** A hash table's rows, or one of its other tensors, by key. */
export async function rowsOf(folder: string, kind = "model", vector = "", table = "embed.weight") {
  const file = await TensorFile.open(join(folder, `${kind}.safetensors`));
  const keys = new BigUint64Array(await file.slice(`${table}.keys`, "U64"));
  const values = new Float32Array(await file.slice(table + vector, "F32"));
  await file.close();
  const width = values.length / keys.length;
  return new Map(Array.from(keys, (key, i) => [key, [...values.subarray(i * width, (i + 1) * width)]]));
}

export const keysOf = async (...args: Parameters<typeof rowsOf>) =>
  Array.from((await rowsOf(...args)).keys(), Number).sort((a, b) => a - b);

export async function idsOf(folder: string): Promise<{ key: string; column: string; id: string }[]> {
  const file = await TensorFile.open(join(folder, "model.ids.safetensors"));
  const text = Buffer.from(await file.slice("embed.weight.ids", "U8")).toString();
  await file.close();
  return text
    .split("\n")
    .filter(Boolean)
    .map((line) => JSON.parse(line));
}
