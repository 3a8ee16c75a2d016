// The checks that guard the project can fail: the linter's rules, on planted faults, and CI's last line.
import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { folders as order } from "../oxlint.config.mjs";
import { scratchFolder } from "./support/scratch.js";

const root = join(import.meta.dirname, "..");

function runNode(cwd: string, script: string, args: string[]): { status: number | null; stdout: string } {
  return spawnSync(process.execPath, [join(root, script), ...args], { cwd, encoding: "utf8", timeout: 30_000 });
}

/** "FILE RULE" for each fault that the project's lint rules find in `files`. */
function lint(files: Record<string, string>): string[] {
  const config = ["oxlint.config.mjs", "scripts/lint-rules.mjs"].map((name) => [name, readFileSync(join(root, name))]);
  const folder = scratchFolder({ ...files, ...Object.fromEntries(config) });
  const { stdout } = runNode(folder, "node_modules/oxlint/bin/oxlint", ["--config=oxlint.config.mjs", "--format=json"]);
  const { diagnostics }: { diagnostics: { filename: string; code: string }[] } = JSON.parse(stdout);
  return diagnostics.map(({ filename, code }) => `${filename.replaceAll("\\", "/")} ${code}`).sort();
}

test("a folder imports only from lower ones, and only through their index", () => {
  const files: Record<string, string> = {};
  const expected = [];
  for (const from of order) {
    for (const to of order.filter((folder) => folder !== from)) {
      const imports = {
        [`${from}/${to}-index.ts`]: `../${to}/index.js`,
        [`${from}/inner/${to}-index.ts`]: `../../${to}/index.js`,
        [`${from}/${to}-file.ts`]: `../${to}/file.js`,
        [`${from}/${to}-inner.ts`]: `../${to}/inner/index.js`,
      };
      for (const [file, target] of Object.entries(imports)) {
        files[file] = `export * from "${target}";`;
        const allowed = order.indexOf(from) < order.indexOf(to) && file.endsWith("-index.ts");
        if (!allowed) expected.push(`${file} eslint(no-restricted-imports)`);
      }
    }
  }
  expect(lint(files)).toEqual(expected.sort());
});

test("the source has no cycles, any, comma operators or tuple declarations, and only cli/ prints", () => {
  const faults = lint({
    "cli/print.ts": "console.log(1);",
    "trainer/print.ts": "console.log(1);",
    "compute/any.ts": "export const x: any = 1;",
    "data/comma.ts": "export const f = (g: () => void): number => (g(), 1);",
    "data/tuple.ts": "export const [a, b] = [1, 2];",
    "rpc/a.ts": 'import { b } from "./b.js"; export const a = (): number => b();',
    "rpc/b.ts": 'import { a } from "./a.js"; export const b = (): number => a();',
  });
  expect(faults).toEqual([
    "compute/any.ts typescript(no-explicit-any)",
    "data/comma.ts eslint(no-sequences)",
    "data/tuple.ts scull(one-declaration)",
    "rpc/a.ts import(no-cycle)",
    "rpc/b.ts import(no-cycle)",
    "trainer/print.ts eslint(no-console)",
  ]);
});

const suite = (status: string, ...tests: string[]): object => ({
  status,
  assertionResults: tests.map((test) => ({ status: test })),
});

test.each([
  ["all is well", [suite("passed", "passed", "skipped", "passed")], [], "2 passed, 0 failed", 0],
  ["a test fails", [suite("failed", "passed", "failed")], ["test"], "1 passed, 1 failed", 1],
  ["a suite cannot load", [suite("passed", "passed"), suite("failed")], ["test"], "1 passed, 1 failed", 1],
  ["a worker crashes", [suite("passed", "passed", "pending")], ["test"], "1 passed, 1 failed", 1],
  ["an earlier stage fails", [suite("passed", "passed")], ["lint"], "1 passed, 1 failed", 1],
  ["there is no report", undefined, [], "0 passed, 1 failed", 1],
])("CI's last line is true when %s", (_, testResults, failedStages, lastLine, exitCode) => {
  const folder = scratchFolder(testResults && { "report.json": JSON.stringify({ testResults }) });
  const { status, stdout } = runNode(folder, "scripts/test-summary.mjs", [".", ...failedStages]);
  expect([stdout.trimEnd().split("\n").at(-1), status]).toEqual([lastLine, exitCode]);
});
