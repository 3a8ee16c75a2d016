// Searching a catalogue, against lists that are worked out from the towers' own vectors.
import { readFileSync } from "node:fs";
import { beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { openDevice, Random, range } from "../../dist/compute/index.js";
import { CandidateIndex } from "../../dist/inference/retrieval/candidate-index.js";
import { TopK } from "../../dist/inference/retrieval/top-k.js";
import { mean, normals, sum } from "../gradientmachine/support.js";
import { Workspace } from "../support/cli.js";
import { eventsOf, outputOf, refusalOf, runHere } from "../support/here.js";
import { trainHere } from "../support/runs.js";

const random = new Random("retrieval");
const users = range(12).map((i) => `user ${i}`);
const items = range(30).map((i) => `=item ${i}`);
const logOf = (each: number) =>
  users.flatMap((user) => range(each).map(() => [user, items[random.below(items.length)]]));
const log = logOf(8);
const held = [...logOf(3), [users[0], "never seen"]];
const csvOf = (header: string, rows: string[][]) => [header, ...rows].join("\n");
const dot = (a: number[], b: number[]) => sum(a.map((x, i) => x * b[i]));

const TOWERS = `data: { format: csv, train: log.csv, test: held.csv, join: { file: prices.csv, on: item } }
inputs:
  user: { type: ids }
  item: { type: ids }
  price: { type: dense, fill: 0 }
layers:
  users: { type: embedding, input: user, size: 4, capacity: 128 }
  items: { type: embedding, input: item, size: 4, capacity: 128 }
  priced: { type: fc, input: [items, price], size: 4 }
cost: { type: inBatchSoftmax, input: [users, priced], item: item, temperature: 0.5 }
evaluators: [{ type: recallAtK, k: 5 }, { type: ndcgAtK, k: 5 }]
optimizer: { type: adam, learningRate: 0.05 }
train: { passes: 2, batchSize: 32 }
`;

const work = new Workspace({
  "log.csv": csvOf("user,item", log),
  "held.csv": csvOf("user,item", held),
  "users.csv": csvOf(
    "user",
    users.map((user) => [user]),
  ),
  "items.csv": csvOf(
    "item",
    items.map((item) => [item]),
  ),
  "prices.csv": csvOf(
    "item,price",
    items.map((item, i) => [item, String(i / 10)]),
  ),
  "job.yaml": TOWERS,
});

const vectorsOf = async (line: string) => (await eventsOf(work, line)).map(({ output }) => output);

describe("two towers", () => {
  let scores;
  /** Each user's items that are in `catalogue` and that they have not had, best first. */
  let listsIn: (catalogue: string[], seen?: string[][]) => { id: string; score: number }[][];
  beforeAll(async () => {
    scores = (await trainHere(work, "run")).at(-1)!.test;
    const queries = await vectorsOf("predict run users.csv --layer users");
    const vectors = await vectorsOf("predict run items.csv --layer priced");
    listsIn = (catalogue, seen = []) =>
      users.map((user, i) =>
        items
          .map((id, j) => ({ id, score: dot(queries[i], vectors[j]) / 0.5 }))
          .filter(({ id }) => catalogue.includes(id) && !seen.some((row) => row[0] === user && row[1] === id))
          .sort((a, b) => b.score - a.score),
      );
  });
  const firstOf = (lists, k: number) =>
    lists.map((list) => list.slice(0, k).map(({ id, score }) => ({ id, score: expect.closeTo(score, 4) })));

  test("--candidates gives each row's top, less what --seen has", async () => {
    const tops = async (flags: string) =>
      (await eventsOf(work, `predict run users.csv ${flags}`)).map(({ top }) => top);
    expect(await tops("--candidates items.csv")).toEqual(firstOf(listsIn(items), 10));
    expect(await tops("--candidates log.csv --seen log.csv --top 99")).toEqual(firstOf(listsIn(log.flat(), log), 99));
    const [header, first] = (await outputOf(work, "predict run users.csv --candidates items.csv --keep user")).split(
      "\n",
    );
    expect(header).toBe("row,user,rank,id,score");
    expect(first).toContain(`1,user 0,1,"'${listsIn(items)[0][0].id}",`);
  });

  test("recall and NDCG are means over users, and `scull test` finds the same", async () => {
    const byUser = listsIn(log.flat(), log).map((list, i) => {
      const wanted = new Set(held.filter(([user]) => user === users[i]).map(([, item]) => item));
      const gains = list.slice(0, 5).map(({ id }, place) => +wanted.has(id) / Math.log2(place + 2));
      return [
        gains.filter(Boolean).length / wanted.size,
        sum(gains) / sum(range(wanted.size).map((place) => 1 / Math.log2(place + 2))),
      ];
    });
    expect(scores["recall@5"]).toBeGreaterThan(0);
    expect([scores["recall@5"], scores["ndcg@5"]]).toEqual(
      [0, 1].map((at) => expect.closeTo(mean(byUser.map((both) => both[at])), 6)),
    );
    expect((await eventsOf(work, "test run"))[0].test).toEqual(scores);
    expect((await eventsOf(work, "test run held.csv --seen log.csv"))[0].test).toEqual(scores);
  });

  test.for([
    ["--top 3", "--top needs --candidates"],
    ["--seen log.csv", "--seen needs --candidates"],
    ["--cost", "no cost of its own"],
    ["--candidates users.csv", 'there is no column "item"'],
  ])("%s is refused", async ([flags, message]) => {
    expect(await refusalOf(work, `predict run users.csv ${flags}`)).toContain(message);
  });

  test.for([
    ["cost.input=[priced, users]", "can see the item that it should find"],
    ["layers.priced.size=3", "expected vectors of one length"],
    ["data.split=files", "each trainer needs all the files"],
    ["evaluators=[auc]", "auc needs"],
  ])("a job with %s is refused", async ([change, message]) => {
    await expect(trainHere(work, "refused", { set: [change] })).rejects.toThrow(message);
  });
});

test("a next-item model searches from a history's last token, and leaves the history out", async () => {
  work.write(
    "next.yaml",
    `data: { format: csv, train: log.csv, groupBy: user }
inputs: { history: { type: ids, column: item, sequence: true } }
layers:
  items: { type: embedding, size: 4, capacity: 128 }
  query: { type: gru, size: 4 }
cost: { type: inBatchSoftmax, input: [query, items], item: history }
optimizer: { type: adam, learningRate: 0.05 }
train: { passes: 2 }`,
  );
  await trainHere(work, "next", { job: "next.yaml" });
  work.write(
    "alone.csv",
    csvOf(
      "user,item",
      items.map((item) => [item, item]),
    ),
  );
  const vectors = await vectorsOf("predict next alone.csv --layer items");
  const [tokens] = await vectorsOf("predict next log.csv --layer query");
  const history = log.slice(0, 8).flat();
  const scores = items
    .map((id, j) => ({ id, score: dot(tokens.at(-1), vectors[j][0]) }))
    .filter(({ id }) => !history.includes(id));
  const [{ top }] = await eventsOf(work, "predict next log.csv --candidates items.csv --top 4");
  expect(top.map(({ id }) => id)).toEqual(
    scores
      .sort((a, b) => b.score - a.score)
      .slice(0, 4)
      .map(({ id }) => id),
  );

  const peeking = trainHere(work, "refused", {
    job: "next.yaml",
    set: ["layers.query.bidirectional=true", "layers.query.size=2"],
  });
  await expect(peeking).rejects.toThrow("let no layer look ahead");
});

describe("items that maxLength cuts count as seen", () => {
  const names = range(8).map(String);
  const train = range(8).map((first) => [
    `u${first}`,
    range(7)
      .map((i) => (first + i) % 8)
      .join(" "),
  ]);
  // Each row of these has had all the items but its last, so that one is the only candidate.
  const whole = range(8).map((first) => [
    `new ${first}`,
    range(8)
      .map((i) => (first + i) % 8)
      .join(" "),
  ]);
  const lastItems = range(8).map((first) => String((first + 7) % 8));
  const job = `data: { format: csv, train: histories.csv, test: whole.csv }
inputs: { items: { type: ids, sequence: true, maxLength: 3, keep: last } }
layers:
  vectors: { type: embedding, input: items, size: 4 }
  query: { type: fc, size: 4 }
cost: { type: inBatchSoftmax, input: [query, vectors], item: items }
evaluators: [{ type: ndcgAtK, k: 8 }]
optimizer: { type: sgd, learningRate: 0.01 }
train: { passes: 1 }`;
  beforeAll(() => {
    work.write("cut.yaml", job);
    work.write("histories.csv", csvOf("user,items", train));
    work.write("whole.csv", csvOf("user,items", whole));
    work.write("names.csv", ["items", ...names].join("\n"));
  });
  const listsOf = async (run: string, rest: string) =>
    (await eventsOf(work, `predict ${run} ${rest} --candidates names.csv`)).map(({ top }) => top.map(({ id }) => id));

  test.for([
    ["ids", []],
    ["keys", ["layers.vectors.capacity=128"]],
    ["classes", ["inputs.items.type=class"]],
    ["words", ["inputs.items={type: text, minCount: 1, maxLength: 3, keep: last}"]],
  ] as const)("in a row's own history of %s", async ([run, set]) => {
    const { test: scores } = (await trainHere(work, run, { job: "cut.yaml", set: [...set] })).at(-1)!;
    expect(scores["ndcg@8"]).toBe(1);
    expect((await eventsOf(work, `test ${run}`))[0].test).toEqual(scores);
    expect(await listsOf(run, "histories.csv")).toEqual(lastItems.map((item) => [item]));
  });

  test("in the user's log, but not where they follow the held-out item", async () => {
    const later = train.map(([user], i) => [user, [i, i, lastItems[i], lastItems[i]].join(" ")]);
    work.write("later.csv", csvOf("user,items", later));
    work.write(
      "first.csv",
      csvOf(
        "user,items",
        train.map(([user], i) => [user, String(i)]),
      ),
    );
    const set = ["inputs.items.keep=first", "cost.user=user", `data.test=${work.path("later.csv")}`];
    expect((await trainHere(work, "logged", { job: "cut.yaml", set })).at(-1)!.test["ndcg@8"]).toBe(1);
    expect(await listsOf("logged", "first.csv --seen histories.csv")).toEqual(lastItems.map((item) => [item]));
  });
});

test.for([1, 3])(
  "%i queries find the best of candidates that fill several pages, and the earlier of equals",
  async (count) => {
    const [size, width] = [2 ** 18 + 5, 2];
    const device = await openDevice("cpu", { threads: 1 });
    const vectors = normals(size * width, "candidates").map((x) => Math.round(8 * x));
    const index = await CandidateIndex.allocate(device, size, width);
    for (let first = 0; first < size; first += 1000)
      index.write(first, vectors.subarray(first * width, (first + 1000) * width));
    const queries = range(count).map((i) => Float32Array.of(1, -i));
    const tops = queries.map(() => new TopK(20, new Set()));
    await index.score(queries, (i, first, scores) => tops[i].add(first, scores));
    await device.close();
    for (const [i, [x, y]] of queries.entries()) {
      const all = range(size).map((candidate) => ({
        candidate,
        score: x * vectors[2 * candidate] + y * vectors[2 * candidate + 1],
      }));
      expect(tops[i].best).toEqual(
        all
          .filter(({ score }) => score > 20)
          .sort((a, b) => b.score - a.score)
          .slice(0, 20),
      );
    }
  },
);

test("an id that the query reads beside other inputs is not taken for the user", async () => {
  const set = [
    "inputs.again={type: dense, column: price, fill: 0}",
    "layers.query={type: fc, input: [users, again], size: 4}",
    "cost.input=[query, priced]",
  ];
  await expect(trainHere(work, "unsure", { set })).rejects.toThrow("expected the input or column that is the user");
});

test("files whose ids are written otherwise are reported, and a changed join does not resume", async () => {
  await trainHere(work, "told");
  work.write("other.csv", csvOf("user,item", [[users[0], "item 1"]]));
  const { stderr } = await runHere(
    work.path(),
    "predict told users.csv --candidates other.csv --seen log.csv --device cpu".split(" "),
  );
  expect(stderr).toMatch(/never saw 1 of the 1 candidate[^]*none of its items is a candidate/);

  const [{ importance }] = await eventsOf(work, "test told --importance");
  expect(importance.find(({ column }) => column === "price").change["recall@5"]).toBeNull();

  const prices = readFileSync(work.path("prices.csv"), "utf8");
  onTestFinished(() => void work.write("prices.csv", prices));
  work.write("prices.csv", prices.replaceAll(",0.", ",9."));
  await expect(trainHere(work, "told", { reuse: "resume", set: ["train.passes=3"] })).rejects.toThrow(/data.* changed/);
});

test("a cost's groups do not depend on the files that the rows come in", async () => {
  await trainHere(work, "parts");
  [held.slice(0, 5), held.slice(5)].forEach((rows, i) => work.write(`part${i}.csv`, csvOf("user,item", rows)));
  const [whole, parts] = [
    await eventsOf(work, "test parts held.csv"),
    await eventsOf(work, "test parts part0.csv part1.csv"),
  ];
  expect(parts[0].test).toEqual(whole[0].test);
});
