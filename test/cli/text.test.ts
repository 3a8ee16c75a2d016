// Text and ids, from a file through training to predictions.
import { expect, test } from "vitest";
import { Workspace } from "../support/cli.js";

/** The class is whichever of "cat" and "dog" comes first, so only a model that reads in order can learn it. */
const sentences = Array.from({ length: 64 }, (_, i) => {
  const [first, second] = i % 2 ? ["cat", "dog"] : ["dog", "cat"];
  return `${"a ".repeat(i % 5)}${first} ${"and ".repeat(i % 3)}${second},${first}`;
});

const job = (input: string, data: string, middle: string) => `data: { format: csv, ${data} }
inputs: { x: { type: ${input} }, y: { type: class } }
layers:
  embed: { type: embedding, size: 4 }
${middle}
  out: { type: fc, size: 2 }
cost: { type: crossEntropy, label: y }
optimizer: { type: adam, learningRate: 0.05 }
train: { passes: 15, batchSize: 16 }
`;

const work = new Workspace({
  "text.csv": `x,y\n${sentences.join("\n")}\n`,
  "new.csv": "id,x\n1,Cat and DOG\n2,A dog and and and and and and a cat\n",
  "text.yaml": job(
    "text",
    "train: text.csv",
    "  rnn: { type: gru, size: 6 }\n  pool: { type: sequencePool, mode: last }",
  ),
  "ids.csv": "x,y\n0,a\n2,b\n",
  "more-ids.csv": "x,y\n1,a\n3,b\n",
  "ids.yaml": job("ids", "train: ids.csv, test: more-ids.csv", "  norm: { type: batchNorm }"),
});

test("a saved model reads new text with the vocabulary of its training data", async () => {
  await work.scull("train text.yaml --out run").succeeds();
  const predict = work.scull("predict run new.csv --json");
  await predict.succeeds();
  expect(predict.events.map(({ label }) => label)).toEqual(["cat", "dog"]);
});

test("an id in the test data that the table lacks is refused before training, with its line", async () => {
  expect(await work.scull("train ids.yaml --out ids").fails(2)).toMatch(
    /more-ids\.csv, line 3, column "x".*layer embed/,
  );
});

test("batchNorm refuses slices of one row", async () => {
  expect(await work.scull("train ids.yaml --out ids --trainers 2 --set data.test=null").fails(2)).toMatch(
    /ids\.yaml:5:.*more than one row in a slice/,
  );
});
