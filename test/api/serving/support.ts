// Tiny jobs to serve, and the processes that loaded models start.
import type { ChildProcess } from "node:child_process";
import { subscribe } from "node:diagnostics_channel";
import { onTestFinished } from "vitest";
import { type LoadedModel, loadModel, type LoadOptions } from "../../../dist/api/index.js";

/** The last input is the label. */
export const job = (data: object, inputs: object, layers: object, cost = "crossEntropy"): string =>
  JSON.stringify({
    data,
    inputs,
    layers,
    cost: { type: cost, label: Object.keys(inputs).at(-1) },
    optimizer: { type: "adam", learningRate: 0.1 },
    train: { passes: 4, batchSize: 16 },
  });

export const fc = (size: number, input?: string) => ({ type: "fc", size, input });
export const embedding = (input: string, more: object = {}) => ({ type: "embedding", input, size: 4, ...more });

export const people = Array.from({ length: 40 }, (_, i) => ({
  age: 20 + i,
  hours: i % 7 === 0 ? null : 30 + (i % 11),
  city: ["Oslo", "Lima", "Pune"][i % 3],
  user: String(2n ** 63n + BigInt(i % 5)),
}));

export const peopleFiles = {
  "people.csv": `age,hours,city,user,rich\n${people.map((row, i) => `${Object.values(row).join()},${i % 3 ? "no" : "yes"}\n`).join("")}`,
  "people.json": job(
    { format: "csv", train: "people.csv" },
    {
      numbers: { type: "dense", columns: ["age..hours"], standardize: true, fill: "mean" },
      keys: { type: "ids", columns: ["city", "user"] },
      rich: { type: "class" },
    },
    {
      embed: embedding("keys", { capacity: 128 }),
      both: { type: "concat", input: ["embed", "numbers"] },
      out: fc(2),
    },
  ),
};

/** A model that never ends a text by itself. */
export const lettersFiles = {
  "letters.txt": "ab cab ca b\nba bac ab\n",
  "letters.json": job(
    { format: "text", train: "letters.txt" },
    { text: { type: "text", tokens: "characters" } },
    { embed: embedding("text"), delay: { type: "delay" }, out: fc(5) },
  ),
};

/** Its memory grows with the square of a batch's length. */
export const attentionFiles = {
  "reviews.csv": `text,liked\n${"good film,yes\nbad film indeed,no\n".repeat(8)}`,
  "attention.json": job(
    { format: "csv", train: "reviews.csv" },
    { text: { type: "text" }, liked: { type: "class" } },
    {
      embed: embedding("text"),
      attend: { type: "selfAttention", heads: 2 },
      pool: { type: "sequencePool", mode: "mean" },
      odds: { ...fc(50), activation: "sigmoid" },
      draw: { type: "samplingId" },
      both: { type: "concat", input: ["pool", "draw"] },
      out: fc(2),
    },
  ),
};

/** Every process that this one has started, in order. */
export const children: ChildProcess[] = [];
subscribe("child_process", (message) => children.push((message as { process: ChildProcess }).process));

export function isAlive(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch {
    return false;
  }
}

/** Loads a model that is disposed of when the test ends. */
export async function load(dir: string, options?: LoadOptions): Promise<LoadedModel> {
  const model = await loadModel(dir, options);
  onTestFinished(() => model.dispose());
  return model;
}
