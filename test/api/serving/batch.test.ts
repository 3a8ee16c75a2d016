// What is taken of a caller's rows for sending, and what is refused before it could hold the event loop.
import { expect, test } from "vitest";
import { copyBatch } from "../../../dist/api/serving/batch.js";

const take = (row: unknown, columns = ["x"]) => copyBatch([row], 0, 1, columns).rows[0];
const nested = (depth: number): unknown => (depth === 0 ? 1 : [nested(depth - 1)]);
const cycle: unknown[] = [];
cycle.push(cycle, cycle);

test("only the model's columns are taken, unless one is missing", () => {
  expect(take({ x: nested(8), other: new Map() })).toEqual({ x: nested(8) });
  expect(take({ X: 1, other: 2 })).toEqual({ X: 1, other: 2 });
  expect(take({ x: 1 }, ["x", "constructor"])).toEqual({ x: 1 });
  expect(Object.entries(take(JSON.parse('{"__proto__": 1}'), ["__proto__"]))).toEqual([["__proto__", 1]]);
});

test("a batch ends at its most rows, or with the row that fills it", () => {
  const rows = [1, 2, "a".repeat(2 ** 20), 4, 5, 6].map((x) => ({ x }));
  expect(copyBatch(rows, 0, 6, ["x"]).rows).toEqual(rows.slice(0, 3));
  expect(copyBatch(rows, 3, 2, ["x"]).rows).toEqual(rows.slice(3, 5));
});

test.for([
  ["text", "x", "row 1: expected an object of columns or an array, found String"],
  ["null", null, "found Null"],
  ["a promise", Promise.resolve({ x: 1 }), "found Promise"],
  ["a symbol", [1, Symbol()], "row 1, column 1: expected data, found a symbol"],
  ["a set", { x: new Set([1]) }, /^row 1, column "x": .* found an instance of Set$/],
  ["deep lists", { x: nested(9) }, "nested at most 8 deep"],
  ["a cycle", { x: cycle }, "nested at most 8 deep"],
  ["a long list", { x: Array(2 ** 30) }, "at most 64 MiB"],
  ["many long texts", { x: Array(64).fill("a".repeat(2 ** 20)) }, "at most 64 MiB"],
] as const)("%s is refused", ([, row, message]) => {
  expect(() => take(row)).toThrow(message);
});
