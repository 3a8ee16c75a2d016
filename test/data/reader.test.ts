import { afterEach, expect, test, vi } from "vitest";
import { load, plain, refusal, write, type Loaded } from "./support.js";

const train = write("");
const read = (reader: (file: string) => unknown): Promise<Loaded> =>
  load({ format: "reader", reader, train }, { x: { type: "dense" } });

afterEach(() => vi.useRealTimers());

test("a reader gets the path, may fill one row again and again, and is always closed", async () => {
  const calls: string[] = [];
  const loaded = await read(async function* (file) {
    const row = { x: Buffer.alloc(2) };
    try {
      for (let at = 0; at < 5000; at++) yield (row.x.writeUInt16LE(at), row);
    } finally {
      calls.push(file);
    }
  });
  expect(Buffer.from(loaded.train.values.x as Uint8Array)).toEqual(
    Buffer.from(new Uint16Array(5000).map((_, at) => at).buffer),
  );
  expect(calls).toEqual([train, train]);
});

test("any iterable of rows will do", async () => {
  const rows = [{ x: [Float32Array.of(1, 2)] }, { x: [[3n, true]] }];
  expect(plain((await read(() => Promise.resolve(rows))).train).x).toEqual([1, 2, 3, 1]);
});

const endless: unknown[] = [];
endless.push(endless);

test.each([
  [() => [{ x: 1 }, { x: "one" }], /row 2, column "x": expected a number, found "one"/],
  [() => [{ x: 1 }, [1]], /row 2: expected data.reader to yield an object of columns, found a list of 1/],
  [() => [{ x: endless }], /lists nested at most 8 deep/],
  [() => [{ y: 1 }], /there is no column "x"/],
  [() => [], /has no rows/],
  [() => 7, /row 1: data.reader failed: .*not async iterable/],
  [
    function* () {
      yield { x: 1 };
      throw new RangeError("torn");
    },
    /row 2: data.reader failed: RangeError: torn\n.*reader.test.ts/,
  ],
])("refusal %#", async (reader, message) => {
  expect(await refusal(read(reader))).toMatch(message);
});

test("a slow reader is waited for, and a silent one is not", async () => {
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
  let rows = 0;
  const reading = read(async function* () {
    for (; rows < 3; rows++) yield (await vi.advanceTimersByTimeAsync(200_000), { x: 1 });
    await vi.advanceTimersByTimeAsync(300_000);
    await new Promise(() => {});
  });
  expect(await refusal(reading)).toContain("data.reader has given no row for 300 s");
  expect(rows).toBe(3);
});
