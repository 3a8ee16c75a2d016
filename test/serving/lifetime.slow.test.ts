// A loaded model under concurrent calls, swaps, overload and the death of its process.
import { once } from "node:events";
import { cpSync, readFileSync } from "node:fs";
import { setImmediate } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import { beforeAll, expect, test } from "vitest";
import { BusyError, loadModel, UsageError } from "../../dist/api/index.js";
import { Workspace } from "../support/cli.js";
import { trainHere } from "../support/runs.js";
import { children, isAlive, lettersFiles, load, people, peopleFiles } from "./support.js";

const work = new Workspace({
  ...peopleFiles,
  ...lettersFiles,
  "module.mjs": `import { appendFileSync } from "node:fs";
    appendFileSync(new URL("importers", import.meta.url), process.pid + "\\n");
    const data = { format: "reader", train: "people.csv", reader: () => [{ ...${JSON.stringify(people[1])}, rich: 0 }, { ...${JSON.stringify(people[2])}, rich: 1 }] };
    export default { ...${peopleFiles["people.json"]}, data };`,
});

beforeAll(async () => {
  await trainHere(work, "old", { job: "people.json" });
  await trainHere(work, "new", { job: "people.json", set: ["train.seed=9"] });
  await trainHere(work, "letters", { job: "letters.json" });
});

const crowd = (count: number) => Array.from({ length: count }, (_, i) => people[i % people.length]);

test("a bad row fails only its own call, and a long call holds up neither the event loop nor the others", async () => {
  const model = await load(work.path("old"));
  const expected = await model.predictMany(people);
  const rows = people.map((row, i) => (i % 3 === 1 ? { ...row, hours: i % 2 ? "many" : () => 1 } : row));
  const outcomes = await Promise.all(rows.map((row) => model.predict(row).catch(({ message }) => message)));
  expect(outcomes).toEqual(expected.map((good, i) => (i % 3 === 1 ? expect.stringContaining('column "hours"') : good)));

  let copied = 0;
  const counted = crowd(4000).map((row) => ({
    ...row,
    get age() {
      return (copied++, row.age);
    },
  }));
  const long = model.predictMany(counted);
  expect(copied).toBe(16);
  expect(await model.predict(people[3])).toEqual(expected[3]);
  await setImmediate();
  expect(copied).toBeLessThan(4000);
  expect(await long).toEqual(counted.map((_, i) => expected[i % people.length]));
});

test("a swap under load loses no call, mixes no two models, and ends the old process", async () => {
  cpSync(work.path("old"), work.path("live"), { recursive: true });
  const model = await load(work.path("live"));
  const first = children.at(-1)!.pid!;
  const before = await model.predictMany(people);
  cpSync(work.path("new"), work.path("live"), { recursive: true });

  let isSwapping = true;
  const swap = model.swap().finally(() => (isSwapping = false));
  const callers = Array.from({ length: 4 }, async () => {
    const answers = [];
    while (isSwapping) answers.push(await model.predictMany(people));
    return [...answers, await model.predictMany(people)];
  });
  await swap;
  const after = await model.predictMany(people);
  expect(after).not.toEqual(before);
  for (const answers of await Promise.all(callers)) {
    const versions = answers.map((answer) => [before, after].findIndex((whole) => isDeepStrictEqual(answer, whole)));
    expect(versions.join("")).toMatch(/^0+1+$/);
  }
  expect(isAlive(first)).toBe(false);

  const swaps = await Promise.allSettled(["letters", "nowhere"].map((dir) => model.swap(work.path(dir))));
  expect(swaps).toMatchObject([{ status: "fulfilled" }, { reason: expect.any(UsageError) }]);
  expect(model.columns).toEqual([{ name: "text", type: "text", sequence: true }]);
  expect((await model.predict({ text: "a" }, { generate: { maxLength: 3 } })).label).toHaveLength(3);
  expect(children.slice(-3).map(({ pid }) => isAlive(pid!))).toEqual([false, true, false]);
});

test("disposing finishes the calls under way, refuses others, and leaves no process", async () => {
  const started = children.length;
  const model = await loadModel(work.path("old"));
  const swaps = Promise.allSettled([model.swap(), model.swap()]);
  await setImmediate();
  const calls = Promise.all([model.predictMany(crowd(1000)), model.predict(people[0])]);
  const disposal = model.dispose();
  await expect(model.predict(people[0])).rejects.toThrow(new UsageError("the model has been disposed of"));
  await Promise.all([disposal, model.dispose()]);
  expect(children.slice(started).map(({ pid }) => isAlive(pid!))).toEqual([false, false]);
  const [many, one] = await calls;
  expect([many.length, many[0]]).toEqual([1000, one]);
  expect(await swaps).toMatchObject([0, 1].map(() => ({ reason: { message: "the model has been disposed of" } })));
});

test("calls past the limits of the queue are refused, and later ones are taken", async () => {
  const model = await load(work.path("old"), { maxWaitingCalls: 9 });
  const outcomesOf = (rows: object[]) =>
    Promise.all(
      rows.map((row) =>
        model.predict(row).then(
          () => "answered",
          ({ name }) => name,
        ),
      ),
    );
  expect(await outcomesOf(crowd(11))).toEqual([...Array(9).fill("answered"), "BusyError", "BusyError"]);
  const large = { ...people[0], age: new Uint8Array(2 ** 26 - 1024) };
  expect(await outcomesOf(Array(6).fill(large))).toEqual([...Array(5).fill("UsageError"), "BusyError"]);
  expect(await outcomesOf(crowd(9))).toEqual(Array(9).fill("answered"));
});

test("a generation that outlasts the timeout is given up, and the model goes on", async () => {
  const model = await load(work.path("letters"), { timeoutMs: 1000 });
  const endless = model.predict({ text: "a" }, { generate: { beam: 256, maxLength: 100_000 } });
  await expect(endless).rejects.toThrow(new BusyError("the model gave no answer within 1000 ms"));
  const short = () => model.predict({ text: "a" }, { generate: { beam: 1, maxLength: 1 } });
  await expect.poll(short, { timeout: 50_000 }).toHaveProperty("label");
});

test("the death of its process fails the calls with the cause, and a swap starts another", async () => {
  const model = await load(work.path("old"));
  const [child, expected] = [children.at(-1)!, await model.predict(people[0])];
  const call = expect(model.predictMany(crowd(1000))).rejects.toThrow(/the model's process ended/);
  child.kill("SIGKILL");
  await Promise.all([call, once(child, "exit")]);
  await expect(model.predict(people[0])).rejects.toThrow(/the model's process ended/);
  await model.swap();
  expect(await model.predict(people[0])).toEqual(expected);
});

test("a module job is imported where the model computes", async () => {
  await trainHere(work, "module", { job: "module.mjs" });
  const model = await load(work.path("module"), { module: work.path("module.mjs") });
  expect(readFileSync(work.path("importers"), "utf8")).toBe(`${process.pid}\n${children.at(-1)!.pid}\n`);
  expect(await model.predictMany(people.slice(1, 3))).toMatchObject([{ label: "0" }, { label: "1" }]);
});

test("a wrong option is named, and leaves no process", async () => {
  const loading = loadModel(work.path("old"), { thread: 2, device: "gpu" } as never);
  await expect(loading).rejects.toThrow(/device.*"gpu".*did you mean "threads"/s);
  await expect(loading).rejects.toBeInstanceOf(UsageError);
  expect(isAlive(children.at(-1)!.pid!)).toBe(false);
});
