// The name that an error suggests.
import { expect, test } from "vitest";
import { nearest } from "../../dist/util/nearest.js";

const NAMES = ["learningRate", "momentum", "size", "stride", "fc", "adam", "adamW"];

test.each([
  ["learning_rate", "learningRate"],
  ["LEARNINGRATE", "learningRate"],
  ["rate", "learningRate"],
  ["szie", "size"],
  ["strides", "stride"],
  ["adamw", "adamW"],
  ["FC", "fc"],
  ["xy", undefined],
  ["", undefined],
  ["transformer", undefined],
])("%j is nearest to %s", (found, expected) => {
  expect(nearest(found, NAMES)).toBe(expected);
});

test("nothing is nearest among no choices", () => {
  expect(nearest("size", [])).toBeUndefined();
});
