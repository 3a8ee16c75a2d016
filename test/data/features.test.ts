// The features that a job makes of its columns: transforms, buckets, dates, crosses, histories and joins.
import { describe, expect, test } from "vitest";
import { range } from "../../dist/compute/index.js";
import { readRows, RecordEncoder } from "../../dist/data/index.js";
import { load, plain, refusal, reread, sequences, write } from "./support.js";

const csv = (text: string) => write(text, ".csv");
const column = (values: unknown[]) => csv(`x,n\n${values.map((value, i) => `${value},${i}\n`).join("")}`);
const loadX = (values: unknown[], x: object, labels: string[] = []) =>
  load({ format: "csv", train: column(values) }, { x }, { uses: { labels, tables: [] } });
const close = (values: number[]) => values.map((value) => expect.closeTo(value, 5));
const later = async (loaded, values: unknown[]) => (await reread(loaded, column(values), ["x"])).values.x;

describe("transform", () => {
  test("log is taken before standardizing, and a missing number is the geometric mean", async () => {
    const loaded = await loadX([1, "", 100], { type: "dense", transform: "log", standardize: true, fill: "mean" });
    expect(plain(loaded.train).x).toEqual(close([-Math.sqrt(1.5), 0, Math.sqrt(1.5)]));
    expect(await later(loaded, [10])).toEqual(close([0]));
    expect(await refusal(later(loaded, [3, 0]))).toMatch(
      /line 3, column "x": expected a number above 0, found 0; .*log1p/,
    );
  });

  test("log1p keeps the sign", async () => {
    expect(plain((await loadX([-9, 0, 9], { type: "dense", transform: "log1p" })).train).x).toEqual(
      close([-Math.LN10, 0, Math.LN10]),
    );
  });

  test("quantile interpolates, gives ties their middle level, and stops at the ends unless it is a label", async () => {
    const values = [0, 0, 0, 10, 1000];
    const input = { type: "dense", transform: "quantile" };
    expect(await later(await loadX(values, input), [0, 5, 10, 505, -7, 3000])).toEqual(
      close([0.25, 0.625, 0.75, 0.875, 0, 1]),
    );
    expect(await later(await loadX(values, input, ["x"]), [-500, 3000])).toEqual(close([-0.5, 3]));
  });

  test("quantiles come from all over a sorted file that is larger than their sample", async () => {
    const loaded = await loadX(range(200_000), { type: "dense", transform: "quantile" });
    expect(await later(loaded, [20_000, 180_000])).toEqual([expect.closeTo(0.1, 2), expect.closeTo(0.9, 2)]);
  });
});

describe("buckets", () => {
  test("each column has ids of its own, and a missing number is the median unless training had any", async () => {
    const train = csv(
      `a,b\n${range(8)
        .map((i) => `${i},${i < 6 ? 0 : i === 6 ? 5 : ""}\n`)
        .join("")}`,
    );
    const loaded = await load({ format: "csv", train }, { x: { type: "buckets", columns: ["a", "b"], count: 4 } });
    expect(plain(loaded.train).x).toEqual([0, 5, 0, 5, 1, 5, 1, 5, 2, 5, 2, 5, 3, 6, 3, 9]);
    expect((await reread(loaded, csv("b,a\n-1,99\n1,NA\n"), ["x"])).values.x).toEqual([3, 5, 1, 6]);
  });
});

describe("date", () => {
  const all = { type: "date", parts: ["trend", "year", "month", "week", "day"] };
  const waves = (phase: number, count: number) =>
    range(count).flatMap((k) => [Math.sin, Math.cos].map((wave) => wave(2 * Math.PI * (k + 1) * phase)));

  test("is its place in the span, and waves of each cycle", async () => {
    const loaded = await loadX(["2020-03-01", "2020-03-15 18:00", "2020-03-30 12:00"], all);
    // A Sunday, and day 75 of a leap year.
    const expected = [0, ...waves(74 / 366, 6), ...waves(14 / 31, 2), ...waves(0, 3), ...waves(0.75, 4)];
    expect(plain(loaded.train).x.slice(31, 62)).toEqual(close(expected));
    expect((await later(loaded, ["2031-01-01"]))[0]).toBe(1);
    expect(await later(loaded, ["NA"])).toEqual(range(31).fill(0));
  });

  test.for([
    [8, ["9999-12-31"]],
    [40, ["0001-01-01", "1900-01-01", "9999-12-30", "9999-12-31", "9999-12-31"]],
  ] as const)("%i dates keep their trend beside %j", async ([count, outliers]) => {
    const days = range(count).map((i) => new Date(Date.UTC(2020, 0, 1 + i)).toJSON());
    const { train } = await loadX([...days, ...outliers], { type: "date", parts: ["trend"] });
    const ends = outliers.map((text) => (text < "2020" ? -1 : 1));
    expect(plain(train).x).toEqual(close([...range(count).map((i) => (2 * i) / (count - 1) - 1), ...ends]));
  });

  test("every spelling of a time gives the same, by the writer's own clock", async () => {
    const loaded = await loadX(["2020-03-01", "2020-03-30"], all);
    const spellings = [
      "2020-03-15T18:00:00.000Z",
      "2020-03-15T18:00-05:00",
      "2020/3/15 6:00 PM",
      "15.03.2020 18:00",
      "3/15/20 18:00",
      "15 March 2020 18:00",
      '"Sun, Mar 15, 2020 18:00"',
      "20200315 18:00",
      1584295200,
      1584295200000,
    ];
    const expected = await later(loaded, ["2020-03-15 18:00"]);
    expect(await later(loaded, spellings)).toEqual(spellings.flatMap(() => close(expected)));
  });

  test("the order of day and month is learned from any row, and is otherwise asked for", async () => {
    const iso = plain((await loadX(["2020-02-01", "2020-02-13"], all)).train).x;
    const loaded = await loadX(["01/02/2020", "13/02/2020"], all);
    expect(plain(loaded.train).x).toEqual(iso);
    expect(plain((await loadX(["2/1/2020", "2/13/2020"], all)).train).x).toEqual(iso);
    expect(await refusal(later(loaded, ["02/13/2020"]))).toContain("with the day first");
    expect(await refusal(loadX(["01/02/2020", "03/02/2020"], all))).toContain("set inputs.x.dayFirst");
    expect(await refusal(loadX(["13/02/2020", "02/13/2020"], all))).toContain("line 3");
    expect(await refusal(later(await loadX(["2020-02-01"], all), ["1/2/2020"]))).toContain("can be told apart");
  });

  test.for(["2021-02-29", "43831", "soon", "2020-01-01 25:00"])("%s is refused", async (text) => {
    expect(await refusal(loadX([text], all))).toContain("expected a date or time");
  });

  test.for([
    [["trend", "year"], range(24).map((i) => new Date(Date.UTC(2020, i)).toJSON())],
    [["trend", "week", "day"], range(200).map((i) => new Date(Date.UTC(2020, 0, 1, i)).toJSON())],
    [["day"], ["09:30", "17:05"]],
  ])("only %j vary", async ([parts, values]) => {
    expect((await loadX(values, { type: "date" })).encoding.x).toMatchObject({ parts });
  });
});

test("a cross has one key for each combination, however its ids are spelled", async () => {
  const train = csv("a,b\n7,x\n7.0,x\nx,7\n7x,\n7x,NA\n");
  const { x } = plain(
    (await load({ format: "csv", train }, { x: { type: "ids", columns: ["a", "b"], cross: true, keys: true } })).train,
  );
  const keys = range(5).map((row) => x.slice(2 * row, 2 * row + 2).join());
  expect(keys.map((key) => keys.indexOf(key))).toEqual([0, 0, 2, 3, 3]);
});

test("keep: last keeps the end of a history, which may be empty", async () => {
  const input = { sequence: true, maxLength: 2, keep: "last" };
  const inputs = {
    ids: { type: "ids", column: "x", ...input },
    keys: { type: "ids", column: "x", keys: true, ...input },
    numbers: { type: "dense", column: "x", ...input },
    words: { type: "text", column: "x", maxLength: 2, keep: "last", end: true },
  };
  const { train, encoding } = await load({ format: "csv", train: column(["", "1 2 3", "4"]) }, inputs);
  for (const name of ["ids", "numbers"]) expect(sequences(train, name)).toEqual([[], [2, 3], [4]]);
  expect([...train.values.keys.starts]).toEqual([0, 0, 2, 3]);
  expect(sequences(train, "words").map((ids) => ids.map((id) => encoding.words.vocabulary[id]).join())).toEqual([
    "<end>",
    "3,<end>",
    "4,<end>",
  ]);
  expect(await refusal(loadX(["", "1"], { type: "ids", sequence: true }))).toContain("set `keep: last`");
});

describe("join", () => {
  const items = csv("id;price;unread\n7;1,5;a\nb;2,25;b\n");
  const inputs = { x: { type: "dense", columns: ["count", "price"], fill: -1 } };
  const loadLog = (text: string, file = items) =>
    load({ format: "csv", train: csv(text), join: { file, on: "item", key: "id" } }, inputs);

  test("adds a file's columns by key, and saves those that are read for later rows", async () => {
    const loaded = await loadLog("item,count\nb,1\n7.0,2\nnew,3\n");
    expect(plain(loaded.train).x).toEqual([1, 2.25, 2, 1.5, 3, -1]);
    expect(JSON.stringify(loaded.encoding)).not.toContain("unread");
    expect((await reread(loaded, write('{"item":7,"count":5}', ".jsonl"), ["x"])).values.x).toEqual([5, 1.5]);
    expect((await reread(loaded, csv("count,price\n5,9\n"), ["x"])).values.x).toEqual([5, 9]);

    const encoder = new RecordEncoder(loaded.spec, loaded.encoding, { inputs: ["x"] }, false);
    expect(encoder.columns.map(({ name }) => name)).toEqual(["count", "item"]);
    expect(
      plain(
        await encoder.encode(
          [
            { item: 7n, count: 5 },
            { item: "b", count: 6, price: 9 },
          ],
          0,
        ),
      ).x,
    ).toEqual([5, 1.5, 6, 9]);
  });

  test("each later row keeps its own value, or else gets the saved one", async () => {
    const loaded = await loadLog("item,count\nb,1\nnew,3\n");
    expect(loaded.notes.join()).toMatch(/nothing for the item of 1 of the first 2 rows, such as "new"/);
    const later = csv("item,count,price\nb,1,\nb,1,4\nnew,1,5\n");
    expect((await reread(loaded, later, ["x"])).values.x).toEqual([1, 2.25, 1, 4, 1, 5]);
    const encoder = new RecordEncoder(loaded.spec, loaded.encoding, { inputs: ["x"] }, false);
    expect(plain(await encoder.encode([{ item: "b", count: 1, price: undefined }], 0)).x).toEqual([1, 2.25]);
  });

  test("a later key that it lacks is unknown, unless the row has its own value or no key", async () => {
    const { spec, encoding } = await loadLog("item,count\nb,1\n");
    const expected = [undefined, ["x"], undefined, undefined];
    const omissions: string[] = [];
    const found: unknown[] = [];
    const file = csv("price,count,item\n,1,b\n,1,SKU7\n5,1,new\n,1,\n");
    for await (const { count, unknown } of readRows(spec, encoding, file, { inputs: ["x"], omissions }))
      found.push(...range(count).map((row) => unknown[row]));
    expect(found).toEqual(expected);
    expect(omissions).toEqual([`data.join has nothing for 1 row of ${file}, such as that with the key "SKU7"`]);

    const records = [{ item: "b" }, { item: "SKU7" }, { item: "new", price: 5 }, { item: null }];
    const encoder = new RecordEncoder(spec, encoding, { inputs: ["x"] }, false);
    const { unknown } = await encoder.encode(
      records.map((record) => ({ ...record, count: 1 })),
      0,
    );
    expect(unknown).toEqual(expected);
  });

  test("a range takes all the joined columns between its ends", async () => {
    const join = { file: csv("a,item,b,c\n1,x,2,3\n"), on: "item" };
    const { train } = await load(
      { format: "csv", train: csv("item\nx\n"), join },
      { x: { type: "dense", columns: "a..c" } },
    );
    expect(plain(train).x).toEqual([1, 2, 3]);
  });

  test.for([
    ["item,count\n007,1\n", items, /nothing for any row's item; its keys are like "7", and the rows' like "007"/],
    ["item,count\nb,1\n", csv("id,price\nb,1\nb,2\n"), /line 3, column "id": expected a key that no other row has/],
    ["item,count,price\nb,1,2\n", items, /data\.join gives the column "price" too/],
    ["thing,count\nb,1\n", items, /there is no column "item"/],
    [
      "item,count\nb,1\n",
      csv("id,price\nb,dear\n"),
      /line 2, joined by the key "b", column "price": expected a number/,
    ],
  ] as const)("refuses %j with %s", async ([text, file, message]) => {
    expect(await refusal(loadLog(text, file))).toMatch(message);
  });
});

test.for([
  ["01.02.2020", { dayFirst: false }, "2020-01-02"],
  ["01.02.2020", {}, "2020-02-01"],
  ["0001-01-01", {}, "0001-01-01"],
  ["03/2010", {}, "2010-03-01"],
  ["Mar-10", {}, "2010-03-01"],
] as const)("the date %s, with %j, is %s", async ([text, options, date]) => {
  const { encoding } = await load(
    { format: "csv", train: csv(`day\n${text}\n`) },
    { day: { type: "date", ...options } },
  );
  expect(encoding.day.span[0]).toBe(Date.parse(date));
});
