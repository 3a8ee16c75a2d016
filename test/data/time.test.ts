// Rows in time: holding out the last ones, and windows.
import { describe, expect, test } from "vitest";
import { range } from "../../dist/compute/index.js";
import { readRows, RecordEncoder } from "../../dist/data/index.js";
import { load, plain, refusal, sequences, write } from "./support.js";

const csv = (text: string) => write(text.replaceAll(" ", "\n"), ".csv");

describe("validation: { last }", () => {
  const train = [
    csv("x,day,user 0,2020-01-05,a 1,2020-01-01,b 2,2020-01-04,b"),
    csv("user,x,day a,3,2020-01-02 b,4,2020-01-04 c,5,2020-01-03"),
  ];

  test.for([
    [{ last: 0.3 }, [4, 5]],
    [{ last: 1 }, [5]],
    [{ last: 1, by: "day" }, [0]],
    [{ last: 2, by: "day" }, [0, 2, 4]],
    [{ last: 0.5, by: "x" }, [3, 4, 5]],
    [{ last: 1, per: "user" }, [3, 4]],
    [{ last: 5, per: "user", by: "day" }, [0, 2, 4]],
  ] as const)("%j holds out %j", async ([validation, held]) => {
    const loaded = await load({ format: "csv", train, validation }, { x: { type: "dense" } });
    expect([plain(loaded.train).x, plain(loaded.validation!).x]).toEqual([
      range(6).filter((x) => !held.includes(x)),
      held,
    ]);
  });

  test.for([
    ["x,t 0,1 1,", /line 3, column "t": expected a number.*needs every row's time/],
    ["x,t 0,1/2/2020 1,2/1/2020", /may have its day or its month first/],
    ["x,t 0,5 1,5", /no row is left for training/],
  ] as const)("refuses %j", async ([text, message]) => {
    const loading = load(
      { format: "csv", train: csv(text), validation: { last: 0.5, by: "t" } },
      { x: { type: "dense" } },
    );
    expect(await refusal(loading)).toMatch(message);
  });
});

describe("window", () => {
  // Two shops, with the latest day first.
  const days = range(8).toReversed();
  const train = csv(
    `day,shop,v ${days.flatMap((day) => [`${10 + day}/01/2020,a,${day}`, `${10 + day}/01/2020,b,${100 + day}`]).join(" ")}`,
  );
  const window = { past: 2, horizon: 2, by: "day", series: "shop" };
  const inputs = {
    past: { type: "dense", column: "v.past" },
    now: { type: "dense", column: "v" },
    next: { type: "dense", column: "v.next" },
  };

  test("each series is cut in order of time, and no training label is a validation label", async () => {
    const loaded = await load({ format: "csv", train, window, validation: { last: 0.4 } }, inputs);
    expect(plain(loaded.train)).toEqual({
      past: [0, 1, 100, 101, 1, 2, 101, 102],
      now: [1, 101, 2, 102],
      next: [2, 3, 102, 103, 3, 4, 103, 104],
    });
    expect(plain(loaded.validation!).next).toEqual([5, 6, 105, 106, 6, 7, 106, 107]);
  });

  test.for([
    ["a file each", [1, 1, 1], true],
    ["unequal periods", [1, 7, 2], false],
  ] as const)("nor is it for series of %s", async ([, periods, areApart]) => {
    const series = periods.map((period, shop) =>
      range(70 / period)
        .map((i) => `${i * period},${shop},${1000 * shop + i}`)
        .join(" "),
    );
    const files = (areApart ? series : [series.join(" ")]).map((rows) => csv(`day,shop,v ${rows}`));
    const data = { format: "csv", train: files, window: { ...window, horizon: 3 }, validation: { last: 0.4 } };
    const loaded = await load(data, inputs);
    const [trained, held] = [loaded.train, loaded.validation!].map((rows) => plain(rows).next);
    expect(held.filter((label) => trained.includes(label))).toEqual([]);
    for (const labels of [trained, held]) expect(new Set(labels.map((label) => Math.floor(label / 1000))).size).toBe(3);
  });

  test("a program's window needs only the keys of what is joined", async () => {
    const join = { file: csv("shop,size a,1 b,2"), on: "shop" };
    const own = { sizes: { type: "dense", column: "size.past" } };
    const { spec, encoding } = await load({ format: "csv", train, window, join }, own);
    const encoder = new RecordEncoder(spec, encoding, { inputs: ["sizes"] }, false);
    expect(encoder.columns.map(({ name }) => name)).toEqual(["shop.past"]);
    expect(plain(await encoder.encode([{ "shop.past": ["b", "a"] }], 0)).sizes).toEqual([2, 1]);
  });

  test("a prediction is for the end of each series, unless it reads what follows", async () => {
    const { spec, encoding } = await load({ format: "csv", train, window }, inputs);
    async function keptOf(keep: string[]) {
      const kept: string[] = [];
      for await (const rows of readRows(spec, encoding, train, { inputs: ["past"], keep, isForPrediction: true }))
        kept.push(...rows.kept.map(String));
      return kept;
    }
    expect(await keptOf(["shop", "v.past"])).toEqual(["a,6 7", "b,106 107"]);
    expect((await keptOf(["v.next"])).slice(0, 3)).toEqual(["2 3", "102 103", "3 4"]);
  });

  test("minPast gives a log's short histories", async () => {
    const data = {
      format: "csv",
      train: csv("user,item a,1 b,5 a,2 a,3 b,6 a,4"),
      window: { past: 2, minPast: 1, series: "user" },
    };
    const loaded = await load(data, {
      history: { type: "ids", column: "item.past", sequence: true },
      item: { type: "ids", column: "item.next" },
    });
    expect([sequences(loaded.train, "history"), plain(loaded.train).item]).toEqual([
      [[1], [5], [1, 2], [2, 3]],
      [2, 6, 3, 4],
    ]);
  });

  test.for([
    [{ window, validation: 0.2 }, /write \{ last: 0.2 \}/],
    [{ window: { ...window, past: 7 } }, /needs 9 rows in a series/],
    [{ window: { past: 2, horizon: 2, by: "day" } }, /line 1[67].*the same time.*series/],
    [{ window: { ...window, series: "day" } }, /the same time.*series/],
    [{ window, groupBy: "shop" }, /not both/],
  ] as const)("refuses %j", async ([data, message]) => {
    expect(await refusal(load({ format: "csv", train, ...data }, inputs))).toMatch(message);
  });
});
