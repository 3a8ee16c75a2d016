// The script of `scull completion`, in bash.
import { spawnSync } from "node:child_process";
import { symlinkSync } from "node:fs";
import { delimiter, join } from "node:path";
import { expect, test } from "vitest";
import { root } from "../support/manual.js";
import { describeWith } from "../support/programs.js";
import { scratchFolder } from "../support/scratch.js";

/** Runs `code` in a bash that has read the script, with `scull` on its PATH. */
function inBash(code: string, ...args: string[]): string {
  const cwd = scratchFolder();
  symlinkSync(join(root, "dist/cli/main.js"), join(cwd, "scull"));
  const env = { ...process.env, SHELL: "bash", PATH: cwd + delimiter + process.env.PATH };
  const script = `eval "$(scull completion)"; ${code}`;
  const { stdout, stderr } = spawnSync("bash", ["-c", script, "bash", ...args], {
    cwd,
    env,
    encoding: "utf8",
    timeout: 50_000,
  });
  expect(stderr).toBe("");
  return stdout.trim();
}

const PRESS_TAB = 'COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _scull_yargs_completions; echo "${COMPREPLY[@]}"';

describeWith("bash 4 or later", spawnSync("bash", ["-c", "type mapfile"]).status === 0)("completion", () => {
  test.for([
    ["scull tra", "train"],
    ["scull launch ", "slurm kubernetes"],
    ["scull train job.yaml --res", "--resume"],
    ["scull launch slurm job.yaml --gp", "--gpus --gpu-type"],
    ["scull train job.yaml --device ", "auto webgpu cpu"],
    ["scull pserver --device w", "webgpu"],
    ["scull example dig", "digits"],
  ])('"%s" becomes %s', ([line, words]) => {
    expect(inBash(PRESS_TAB, ...line.split(" "))).toBe(words);
  });

  test.for(["scull train ", "scull train jo", "scull train job.yaml --out ", "scull predict run --device cpu "])(
    '"%s" is offered nothing',
    (line) => {
      expect(inBash(PRESS_TAB, ...line.split(" "))).toBe("");
    },
  );

  test("where nothing is offered, bash turns to files", () => {
    expect(inBash("complete -p scull")).toMatch(/-o default .*-F _scull_yargs_completions scull$/);
  });
});
