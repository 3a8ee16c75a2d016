// The first example of each library's manual, in a project that depends on the package.
import { spawnSync } from "node:child_process";
import { mkdirSync, readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { scratchFolder } from "./support/scratch.js";

const root = join(import.meta.dirname, "..");

function runNode(files: Record<string, string>, ...args: string[]) {
  const cwd = scratchFolder(files);
  mkdirSync(join(cwd, "node_modules"));
  symlinkSync(root, join(cwd, "node_modules/scull"), "junction");
  return spawnSync(process.execPath, args, { cwd, encoding: "utf8", timeout: 50_000 });
}

describe.for([
  ["hash-table", "copy.find([7])"],
  ["collectives", "ranks[0].allReduce([7])"],
])("%s", ([page, wrongCall]) => {
  const [, example] = /```js\n(.*?)```/s.exec(readFileSync(join(root, `docs/${page}.md`), "utf8"))!;

  test("the example prints what its comments say", () => {
    const { status, stdout, stderr } = runNode({ "example.mjs": example }, "example.mjs");
    expect(status, stderr).toBe(0);
    expect(stdout.trimEnd().split("\n")).toEqual([...example.matchAll(/; \/\/ (.*)/g)].map(([, line]) => line));
  });

  test("the package's types accept the example, and not a wrong call", () => {
    const files = { "example.mts": `${example}\n// @ts-expect-error\nawait ${wrongCall};\n` };
    const tsc = join(root, "node_modules/typescript/bin/tsc");
    const { status, stdout } = runNode(files, tsc, "--noEmit", "--strict", "--module", "nodenext", "example.mts");
    expect([status, stdout]).toEqual([0, ""]);
  });
});
