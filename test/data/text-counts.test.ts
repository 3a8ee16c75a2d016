import { expect, test } from "vitest";
import { TextCounts } from "../../dist/data/cells/text-counts.js";

test("texts are counted as a Map counts them, while the table grows", () => {
  const texts = Array.from({ length: 30_000 }, (_, i) => ["", "é", "\ud83d", "😀"][i % 4] + ((i * i) % 7001));
  const counts = new TextCounts();
  const expected = new Map<string, number>();
  for (const text of [...texts, "", "x".repeat(10_000)]) {
    counts.add(text);
    expected.set(text, (expected.get(text) ?? 0) + 1);
  }
  expect([...counts.entries()]).toEqual([...expected]);
  expect(counts.countFrequent(3)).toBe([...expected.values()].filter((count) => count >= 3).length);
});

test("a full table refuses new texts, and still numbers and counts the known ones", () => {
  const counts = new TextCounts(2);
  counts.addAll(["a", "b", "a", "c"]);
  expect(["b", "c", "a"].map((text) => counts.add(text, 10))).toEqual([1, -1, 0]);
  expect(Object.fromEntries(counts.entries())).toEqual({ a: 12, b: 11 });
});
