// The Open Inference Protocol's tensors, as rows.
import { expect, test } from "vitest";
import { decodeRaw } from "../../dist/serve/protocol/datatypes.js";
import { parseShape, rowsOf } from "../../dist/serve/protocol/inputs.js";

test.for([
  ["BOOL", "0001", [false, true]],
  ["UINT8", "ff", [255]],
  ["INT8", "ff", [-1]],
  ["UINT16", "feff", [65534]],
  ["INT16", "feff", [-2]],
  ["UINT32", "feffffff", [2 ** 32 - 2]],
  ["INT32", "feffffff", [-2]],
  ["UINT64", "feffffffffffffff", [2n ** 64n - 2n]],
  ["INT64", "feffffffffffffff", [-2n]],
  ["FP16", "003e", [1.5]],
  ["BF16", "c03f", [1.5]],
  ["FP32", "0000c03f", [1.5]],
  ["FP64", "000000000000f83f", [1.5]],
  ["BYTES", "010000006100000000", [Buffer.from("a"), Buffer.from("")]],
] as const)("raw %s", ([datatype, hex, values]) => {
  expect(decodeRaw("x", datatype, Buffer.from(hex, "hex"))).toEqual(values);
});

test.for([
  ["FP32", "000000", "4 bytes for each value"],
  ["BYTES", "0200000061", "cut off"],
  ["BYTES", "0000", "cut off"],
] as const)("raw %s of the bytes %s is refused", ([datatype, hex, cause]) => {
  expect(() => decodeRaw("x", datatype, Buffer.from(hex, "hex"))).toThrow(cause);
});

const tensor = (name: string, shape: number[], values: unknown[], datatype: any = "FP32") => ({
  name,
  datatype,
  shape: parseShape(name, shape),
  values,
});

test("the first dimension is the rows, and one row is broadcast", () => {
  const tensors = [
    tensor("a", [2, 1], [1, 2]),
    tensor("b", [], [Buffer.from("é")], "BYTES"),
    tensor("c", [1, 2, 2], [1, 2, 3, 4]),
    tensor("d", [2, 0], []),
    tensor("sparse", [2, 2], [0, 1, 2, 0]),
  ];
  const shared = {
    b: "é",
    c: [
      [1, 2],
      [3, 4],
    ],
    d: [],
  };
  expect(rowsOf(tensors, [{ name: "sparse", type: "sparse", sequence: false }])).toEqual([
    { a: 1, ...shared, sparse: Float64Array.of(0, 1) },
    { a: 2, ...shared, sparse: Float64Array.of(2, 0) },
  ]);
});

test.for([
  ["BOOL", [true, false, 0, 1], [2, "true", null], "true or false"],
  ["INT8", [-128, 127], [-129, 128, 1.5, 300.5, true, null, "x"], "-128 to 127"],
  ["UINT8", [0, 255], [-1, 256], "0 to 255"],
  ["INT16", [-32768, 32767], [-32769, 32768], "-32768 to 32767"],
  ["UINT16", [0, 65535], [-1, 65536], "0 to 65535"],
  ["INT32", [-(2 ** 31), 2 ** 31 - 1], [-(2 ** 31) - 1, 2 ** 31], "-2147483648 to 2147483647"],
  ["UINT32", [0, 2 ** 32 - 1], [-1, 2 ** 32], "0 to 4294967295"],
  ["INT64", [-(2n ** 63n), "9223372036854775807"], ["9223372036854775808", 0.5], "to 9223372036854775807"],
  ["UINT64", [0, 2n ** 64n - 1n], ["18446744073709551616", -1], "0 to 18446744073709551615"],
] as const)("%s takes only the values that fit it", ([datatype, good, bad, expected]) => {
  const rowsWith = (...values: unknown[]) => rowsOf([tensor("a", [values.length], values, datatype)], []);
  expect(rowsWith(...good)).toEqual(good.map((a) => ({ a })));
  for (const value of bad)
    expect(() => rowsWith(0, value)).toThrow(`${expected} for ${datatype}, found ${JSON.stringify(value)} at index 1`);
});

test.for([
  [() => [], "found none"],
  [() => [tensor("a", [-1], [])], "whole numbers"],
  [() => [tensor("a", [0], [])], "a row or more"],
  [() => [tensor("a", [10_001], [])], "at most 10,000 rows"],
  [() => [tensor("a", [2], [1])], "2 values for the shape [2], found 1"],
  [() => [tensor("a", [1], [1]), tensor("a", [1], [1])], "one tensor of this name"],
  [() => [tensor("a", [2], [1, 2]), tensor("b", [3], [1, 2, 3])], "3 rows as the others have, or 1, found 2"],
  [() => [tensor("a", [1, 1e12, 0], [])], "lists within the tensors"],
  [() => [tensor("a", [1], decodeRaw("a", "BOOL", Buffer.of(2)), "BOOL")], "for BOOL, found 2"],
  [() => [tensor("a", [1], [Buffer.of(255)], "BYTES")], "UTF-8"],
  [() => [tensor("a", [1], ["x".repeat(1e6)], "BYTES"), tensor("b", [100, 0], [])], "the shared columns come to"],
] as const)("refusal %# names its cause", ([tensors, cause]) => {
  expect(() => rowsOf(tensors(), [])).toThrow(cause);
});
