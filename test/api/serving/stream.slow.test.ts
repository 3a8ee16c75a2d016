// `stream`: its pieces, and the ways in which it ends.

import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { BusyError, type Prediction, UsageError } from "../../../dist/api/index.js";
import { Workspace } from "../../support/cli.js";
import { trainHere } from "../../support/runs.js";
import { children, embedding, fc, job, lettersFiles, load, peopleFiles } from "./support.js";

const work = new Workspace({
  ...lettersFiles,
  ...peopleFiles,
  // Each character is several tokens, and each of those has one successor.
  "faces.txt": "😀中文😀中文\n",
  "faces.json": job(
    { format: "text", train: "faces.txt" },
    { text: { type: "subwords", tokenizer: join(import.meta.dirname, "../../fixtures/huggingface/gpt2") } },
    { embed: embedding("text", { size: 16 }), delay: { type: "delay" }, out: fc(296) },
  ),
});

beforeAll(async () => {
  for (const name of ["letters", "people", "faces"])
    await trainHere(work, name, { job: `${name}.json`, set: ["train.passes=30"] });
});

/** Minutes of work. */
const endless = { temperature: 1, maxLength: 100_000 };

async function piecesOf(stream: AsyncGenerator<string, Prediction>): Promise<[string[], Prediction]> {
  const pieces: string[] = [];
  for (;;) {
    const { done, value } = await stream.next();
    if (done) return [pieces, value];
    pieces.push(value);
  }
}

test("the pieces are whole characters, and add up to the prediction, even while streams overlap", async () => {
  const model = await load(work.path("faces"));
  const row = { text: "😀" };
  const settings = [{ beam: 1 }, { beam: 3 }, { temperature: 1, topK: 3, seed: 2 }, { temperature: 9, topP: 0.9 }];
  const options = settings.map((generate) => ({ generate: { ...generate, maxLength: 40 } }));
  const results = await Promise.all(options.map((one) => piecesOf(model.stream(row, one))));
  for (const [i, [pieces, prediction]] of results.entries()) {
    expect(prediction).toEqual(await model.predict(row, options[i]));
    expect(pieces.join("")).toBe(prediction.label);
    expect(pieces.filter((piece) => piece === "" || !piece.isWellFormed())).toEqual([]);
  }
  const [[greedy]] = results;
  expect(greedy).toEqual([..."中文😀".repeat(4)]);
});

test("leaving the loop or aborting stops the work, so the next call is answered", async () => {
  const model = await load(work.path("letters"), { timeoutMs: 10_000 });
  const row = { text: "a" };
  const short = { generate: { ...endless, maxLength: 3 } };
  let text = "";
  for await (const piece of model.stream(row, { generate: endless })) if ((text += piece).length === 3) break;
  expect((await model.predict(row, short)).label).toBe(text);

  const [running, waiting] = [new AbortController(), new AbortController()];
  const first = model.stream(row, { generate: endless, signal: running.signal });
  await first.next();
  const second = model.stream(row, { generate: endless, signal: waiting.signal }).next();
  waiting.abort(new Error("no longer wanted"));
  await expect(second).rejects.toThrow("no longer wanted");
  running.abort();
  expect((await model.predict(row, short)).label).toBe(text);
  await expect(first.next()).rejects.toMatchObject({ name: "AbortError" });
  await expect(model.stream(row, { signal: running.signal }).next()).rejects.toMatchObject({ name: "AbortError" });
});

test("the time limit is for each token, and for the wait before the first", async () => {
  const model = await load(work.path("letters"), { timeoutMs: 1500 });
  const first = model.stream({ text: "a" }, { generate: endless });
  await first.next();
  await expect(model.stream({ text: "a" }).next()).rejects.toThrow(BusyError);
  await expect(model.stream({ text: "a" }).next()).rejects.toThrow(BusyError);
  // A stream that had timed out would have left the process free for the second of those.
  expect(await first.next()).toEqual({ done: false, value: expect.any(String) });
  await first.return(undefined!);
});

test("a text goes on where it was if the model's process dies", async () => {
  const model = await load(work.path("letters"));
  const generate = { ...endless, maxLength: 1000 };
  const process = children.at(-1)!;
  let text = "";
  for await (const piece of model.stream({ text: "a" }, { generate }))
    if ((text += piece).length === 5) process.kill("SIGKILL");
  expect(children.at(-1)).not.toBe(process);
  expect(text).toBe((await model.predict({ text: "a" }, { generate })).label);
});

test("a wrong option, row or model is refused", async () => {
  const [letters, people] = await Promise.all([load(work.path("letters")), load(work.path("people"))]);
  const refusals = [
    [letters.stream({ text: "a" }, { generate: { topK: 2 } }), '"topK" is for sampling'],
    [letters.stream({ text: "a" }, { generate: { topP: 2 } }), "stream: generate.topP"],
    [letters.stream({ text: "a" }, { signal: 5 as never }), "expected an AbortSignal"],
    [letters.stream({ words: "a" }), 'there is no column "text"'],
    [people.stream({}), "stream is for generating"],
  ] as const;
  for (const [stream, message] of refusals) {
    const error: unknown = await stream.next().catch((thrown: unknown) => thrown);
    expect(error).toBeInstanceOf(UsageError);
    expect((error as Error).message).toContain(message);
  }
});
