// Tables line up on the screen, whatever their cells hold.
import { expect, test } from "vitest";
import { alignColumns, formatTable } from "../../dist/cli/table.js";

test("wide characters take two columns, and combining marks none", () => {
  const rows = [
    ["隐藏层", 1200, "x"],
    ["cafe\u0301", 7, "隐藏层"],
    ["Total", 1207],
  ];
  expect(formatTable(["Layer", "Size", "Reads"], rows).split("\n")).toEqual([
    "Layer   Size   Reads",
    "隐藏层  1,200  x",
    "cafe\u0301    7      隐藏层",
    "Total   1,207",
  ]);
});

test("control characters become spaces, and a table with no rows is no text", () => {
  expect(alignColumns([["a\x1b[2J\nb", "c"]])).toBe("a [2J b  c");
  expect(formatTable(["Layer"], [])).toBe("");
});
