import { glob } from "tinyglobby";
import { expect, test } from "vitest";
import { findMatches } from "../../dist/data/io/patterns.js";
import { scratchFolder } from "../support/scratch.js";

const FILES = "a.csv ab.csv b-1-2.csv é1.csv (1).csv .h.csv d/a.csv d/e/a.csv d/e/b.txt d/.h/a.csv d2/3.csv".split(" ");
const PATTERNS =
  String.raw`* *.csv a*.csv ?.csv é?.csv *-*-*.csv *1*2* [ab].csv a[!a].csv [a-b]*.csv {a,ab}.csv {d/e,d2}/* .*.csv
  d*/*.csv **/*.csv d/**/a.csv **/e/**/*.txt d/.h/* **/.h/* d2/{1..4}.csv \(*\).csv {a,{ab,c}}.csv`.split(/\s+/);

test.for(PATTERNS)("%s matches what a backtracking matcher finds", async (pattern) => {
  const cwd = scratchFolder(Object.fromEntries(FILES.map((name) => [name, ""])));
  const expected = await glob(pattern, { cwd, onlyFiles: false, expandDirectories: false });
  expect(expected).not.toEqual([]);
  expect((await findMatches(pattern, cwd)).sort()).toEqual(expected.sort());
});
