// The examples of each library's manual, in a project that depends on the package.
import { spawnSync } from "node:child_process";
import { mkdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { blocksOf, read, root } from "./support/manual.js";
import { scratchFolder } from "./support/scratch.js";

function runNode(files: Record<string, string>, ...args: string[]) {
  const cwd = scratchFolder(files);
  mkdirSync(join(cwd, "node_modules"));
  symlinkSync(root, join(cwd, "node_modules/scull"), "junction");
  symlinkSync(join(root, "examples"), join(cwd, "examples"), "junction");
  return spawnSync(process.execPath, args, { cwd, encoding: "utf8", timeout: 50_000 });
}

function expectPrintsItsComments(example: string): void {
  const { status, stdout, stderr } = runNode({ "example.mjs": example }, "example.mjs");
  expect(status, stderr).toBe(0);
  expect(stdout.trimEnd().split("\n")).toEqual([...example.matchAll(/; \/\/ (.*)/g)].map(([, line]) => line));
}

test.for(blocksOf(read("docs/api.md"), "js"))("api: example %# prints what its comments say", expectPrintsItsComments);

const firstExampleOf = (page: string): string => blocksOf(read(`docs/${page}.md`), "js")[0];

test.for(["hash-table", "collectives"])("%s: the example prints what its comments say", (page) =>
  expectPrintsItsComments(firstExampleOf(page)),
);

test.for([
  ["hash-table", "copy.find([7])"],
  ["collectives", "ranks[0].allReduce([7])"],
  ["serving", "model.predict({}, { beam: 2 })"],
])("%s: the package's types accept the example, and not a wrong call", ([page, wrongCall]) => {
  const files = { "example.mts": `${firstExampleOf(page)}\n// @ts-expect-error\nawait ${wrongCall};\n` };
  const tsc = join(root, "node_modules/typescript/bin/tsc");
  const { status, stdout } = runNode(files, tsc, "--noEmit", "--strict", "--module", "nodenext", "example.mts");
  expect([status, stdout]).toEqual([0, ""]);
});
