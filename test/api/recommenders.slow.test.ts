// From rows in memory to a served model and an ONNX file, for retrieval beside a second task.
import { readdirSync } from "node:fs";
import { tmpdir } from "node:os";
import { expect, onTestFinished, test } from "vitest";
import { loadModel, train } from "../../dist/api/index.js";
import { range } from "../../dist/compute/index.js";
import { loadOnnx } from "../../examples/serving/onnx.mjs";
import { Workspace } from "../support/cli.js";
import { eventsOf, runHere } from "../support/here.js";
import { areIdentical } from "../support/runs.js";

const work = new Workspace();
const rows = range(60).map((i) => ({ user: `u${i % 7}`, item: 2n ** 60n + BigInt((i * i) % 11), stars: i % 5 }));
const job = {
  inputs: { user: { type: "ids" }, item: { type: "ids" }, stars: { type: "dense", standardize: true } },
  layers: {
    users: { type: "embedding", input: "user", size: 4, capacity: 128 },
    items: { type: "embedding", input: "item", size: 4, capacity: 128 },
    estimate: { type: "fc", input: ["users", "items"], size: 1 },
  },
  cost: [
    { name: "match", type: "inBatchSoftmax", input: ["users", "items"], item: "item" },
    { name: "rating", type: "squaredError", input: "estimate", label: "stars" },
  ],
  evaluators: [
    { type: "recallAtK", k: 2 },
    { type: "mae", cost: "rating" },
  ],
  optimizer: { type: "adam", learningRate: 0.05 },
  train: { passes: 2, batchSize: 16 },
};
const into = (out: string) => ({ out: work.path(out), device: "cpu", threads: 1 }) as const;
const copies = () => readdirSync(tmpdir()).filter((name) => name.startsWith("scull-rows-"));

test("rows and arrays train alike, return their validation scores, and leave no copy", async () => {
  const before = copies();
  const { validation } = await train(job, { ...into("rows"), data: { train: rows, validation: { last: 0.2 } } });
  const columns = {
    user: rows.map(({ user }) => user),
    item: BigUint64Array.from(rows, ({ item }) => item),
    stars: Float32Array.from(rows, ({ stars }) => stars),
  };
  await train(job, { ...into("arrays"), data: { train: columns, validation: { last: 0.2 } } });
  expect(await areIdentical(work.path("rows"), work.path("arrays"))).toBe(true);
  expect(Object.keys(validation!)).toEqual(["cost", "recall@2", "mae", "match.cost", "rating.cost"]);

  const refused = (data) => expect(train(job, { ...into("refused"), data: { train: data } })).rejects;
  await refused({ ...columns, stars: [1] }).toThrow("expected 60 values in stars");
  await refused([{ ...rows[0], stars: Infinity }]).toThrow(/line 1, column "stars".*Infinity/);
  const circular: Record<string, unknown> = {};
  await refused([Object.assign(circular, { circular })]).toThrow(/data.train, row 1/);
  expect(copies()).toEqual(before);
  expect((await runHere(work.path(), ["test", "rows", "--device", "cpu", "any.csv"])).refusal).toMatch(
    /memory, so .*--seen/,
  );
});

test("rows from memory keep what the job's data says of rows, and not of its files", async () => {
  const data = {
    format: "csv",
    train: "absent.csv",
    delimiter: ";",
    skip: [{ user: "total" }],
    validation: { last: 0.2 },
  };
  await train({ ...job, data }, { ...into("kept"), data: { train: [{ user: "total" }, ...rows] } });
  expect(await areIdentical(work.path("kept"), work.path("rows"))).toBe(true);
});

test("loadModel and ONNX give what the command does", async () => {
  const texts = rows.slice(0, 9).map(({ user, item }) => ({ user, item: String(item) }));
  work.write("log.jsonl", texts.map((row) => JSON.stringify(row)).join("\n"));
  const plain = async (flags: string) =>
    (await eventsOf(work, `predict rows log.jsonl ${flags}`)).map((line) => ({ ...line, event: undefined }));
  const load = async (options) => {
    const model = await loadModel(work.path("rows"), options);
    onTestFinished(() => model.dispose());
    return model;
  };

  const scorer = await load({});
  const expected = await plain("");
  expect(scorer.heads).toEqual([{ name: "match" }, { name: "rating" }]);
  expect(await scorer.predictMany(rows.slice(0, 9))).toEqual(expected);
  await expect(scorer.predict(rows[0], { top: 2 })).rejects.toThrow('"top" needs "candidates"');

  const searcher = await load({ candidates: work.path("log.jsonl"), seen: work.path("log.jsonl") });
  const searched = await plain("--candidates log.jsonl --seen log.jsonl --top 3");
  expect(searcher.columns.map(({ name }) => name)).toEqual(["user"]);
  expect(
    await searcher.predictMany(
      texts.map(({ user }) => ({ user })),
      { top: 3 },
    ),
  ).toEqual(
    searched.map((row) => ({ ...row, top: row.top.map(({ id, score }) => ({ id, score: expect.closeTo(score, 6) })) })),
  );

  expect(
    (await runHere(work.path(), ["export", "rows", "--format", "onnx", "--out", "model.onnx"])).refusal,
  ).toBeUndefined();
  const exported = await loadOnnx(work.path("model.onnx"));
  const outputs = {
    match: expected.map(({ heads }) => heads.match),
    rating: expected.map(({ heads }) => heads.rating),
    query: searched,
  };
  for (const [name, wanted] of Object.entries(outputs))
    expect(await exported.predict(texts, 1, name), name).toEqual(
      wanted.map(({ output }) => output.map((x) => expect.closeTo(x, 4))),
    );
  await exported.release();
});
