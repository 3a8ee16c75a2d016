// A loaded model under concurrent calls, swaps, overload and the death of its process.
import { once } from "node:events";
import { cpSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { setImmediate } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import { beforeAll, expect, onTestFinished, test, vi } from "vitest";
import { BusyError, loadModel, UsageError } from "../../../dist/api/index.js";
import { Workspace } from "../../support/cli.js";
import { trainHere } from "../../support/runs.js";
import { attentionFiles, children, isAlive, lettersFiles, load, people, peopleFiles } from "./support.js";

const work = new Workspace({
  ...peopleFiles,
  ...lettersFiles,
  ...attentionFiles,
  // The model's process imports this, and then exits at any request that holds the word.
  "fatal.mjs": `if (process.argv[1].endsWith("child.js"))
      process.on("message", ({ body }) => Buffer.from(body).includes("fatal") && process.exit(9));
    const data = { format: "reader", train: "people.csv", reader: () => ${JSON.stringify(people.slice(1, 3).map((row, rich) => ({ ...row, rich })))} };
    export default { ...${peopleFiles["people.json"]}, data };`,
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

async function killLast(): Promise<void> {
  const child = children.at(-1)!;
  child.kill("SIGKILL");
  await once(child, "exit");
}

test("the death of its process loses no call, and the rows are sent again as they were", async () => {
  const model = await load(work.path("old"));
  const [started, expected] = [children.length, await model.predictMany(crowd(1000))];
  const age = Float32Array.of(people[0].age);
  const death = killLast();
  const calls = Promise.all([model.predict({ ...people[0], age }), model.predictMany(crowd(1000))]);
  age.fill(99);
  expect(await Promise.all([calls, death])).toEqual([[expected[0], expected], undefined]);
  expect(children).toHaveLength(started + 1);
});

test.skipIf(process.platform === "win32")(
  "it starts again with its own model after a new run has replaced that",
  async () => {
    cpSync(work.path("old"), work.path("retrained"), { recursive: true });
    const model = await load(work.path("retrained"));
    const expected = await model.predictMany(people);
    await trainHere(work, "retrained", { job: "people.json", set: ["train.seed=9"], reuse: "overwrite" });
    await killLast();
    mkdirSync(work.path("temporary"));
    vi.stubEnv("TMPDIR", work.path("temporary"));
    onTestFinished(() => void vi.unstubAllEnvs());
    expect(await model.predictMany(people)).toEqual(expected);
    expect(readdirSync(work.path("temporary"))).toEqual([]);
  },
);

test("it says so if its file has been written over, and a swap takes the new model", async () => {
  cpSync(work.path("old"), work.path("rewritten"), { recursive: true });
  const model = await load(work.path("rewritten"));
  const before = await model.predict(people[0]);
  writeFileSync(work.path("rewritten/model.safetensors"), readFileSync(work.path("new/model.safetensors")));
  await killLast();
  await expect(model.predict(people[0])).rejects.toThrow(/no longer holds the model that was loaded; swap\(\)/);
  await model.swap();
  expect(await model.predict(people[0])).not.toEqual(before);
});

test("a row that kills the process each time fails alone, and a run of failures stops the restarts", async () => {
  await trainHere(work, "fatal", { job: "fatal.mjs" });
  const model = await load(work.path("fatal"), { module: work.path("fatal.mjs") });
  const [started, expected] = [children.length, await model.predict(people[1])];
  const fatal = () => model.predict({ ...people[1], city: "fatal" });
  expect(await Promise.allSettled([fatal(), model.predict(people[1])])).toMatchObject([
    { reason: { message: expect.stringMatching(/ended with exit code 9 each time that it computed these rows/) } },
    { value: expected },
  ]);
  expect(children).toHaveLength(started + 2);

  rmSync(work.path("fatal.mjs"));
  await killLast();
  for (let i = 0; i < 4; i++) await expect(fatal()).rejects.toThrow(/could not be started again: .*fatal\.mjs/);
  await expect(fatal()).rejects.toThrow(/keeps failing, so it is started at most every 10 s: .*fatal\.mjs/);
  expect(children).toHaveLength(started + 6);
});

test("the memory that a long row took comes back, with no call lost", async () => {
  // Each token's activations take tens of kilobytes.
  await trainHere(work, "attention", { job: "attention.json", set: ["layers.attend={ type: fc, size: 8192 }"] });
  const model = await load(work.path("attention"), { releaseAfterMs: 100 });
  const [child, short] = [children.at(-1)!, { text: "good film" }];
  const expected = await model.predict(short);
  await model.predict({ text: "good ".repeat(4000) });
  // Calls go on while the process is replaced.
  while (!child.signalCode) expect(await model.predict(short)).toEqual(expected);
  expect(await model.predict(short)).toEqual(expected);
  expect(isAlive(child.pid!)).toBe(false);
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

test("an argument of the wrong type is named", async () => {
  const dir = work.path("old");
  const model = await load(dir);
  const refusals: [Promise<unknown>, RegExp][] = [
    [
      loadModel(dir, { module: { data: {} } } as never),
      /^loadModel: module: expected the path of the job's file, found Object/,
    ],
    [loadModel(dir, { layer: () => 1 } as never), /^loadModel: layer: expected plain data/],
    [loadModel(dir, { threads: 2n, layer: 1, releaseAfterMs: "1" } as never), /threads.*layer.*releaseAfterMs/s],
    [loadModel(dir, null as never), /^loadModel: expected an object of options, found Null/],
    [loadModel(dir, "cpu" as never), /found String/],
    [loadModel(undefined as never), /^loadModel: expected the path of a run's folder, found Undefined/],
    [model.swap(new URL("file:///run") as never), /^swap: expected the path of a run's folder, found URL/],
    [model.predict(people[0], { generate: { beam: Symbol() } } as never), /^predict: generate: expected plain data/],
    [model.predictMany(people, (() => {}) as never), /^predictMany: expected an object of options, found Function/],
  ];
  const errors = await Promise.all(refusals.map(([call]) => call.catch((error: unknown) => error)));
  expect(errors).toMatchObject(
    refusals.map(([, message]) => ({ name: "UsageError", message: expect.stringMatching(message) })),
  );
});
