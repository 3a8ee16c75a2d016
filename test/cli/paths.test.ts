// Paths on the command line: where they start, and what becomes of whatever is at their end.
import { execFileSync } from "node:child_process";
import { lstatSync, readFileSync, symlinkSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { resolve } from "node:path";
import { describe, expect, test } from "vitest";
import { writeOutFile } from "../../dist/cli/out-file.js";
import { parseOverride } from "../../dist/job/index.js";
import { loadJob } from "../../dist/job/load.js";
import { Workspace } from "../support/cli.js";
import { LINEAR_JOB } from "../support/runs.js";

const work = new Workspace({ "job.yaml": LINEAR_JOB, "scores.csv": "precious" });

test.each([
  ["data.train=rows", "rows"],
  ["data.dir=sub", "sub/heart_scale"],
  ["data={ format: libsvm, train: rows }", "rows"],
  ["data={ format: libsvm, dir: sub, train: rows }", "sub/rows"],
])("--set %s starts at the current folder", async (set, file) => {
  const { data } = (await loadJob(work.path("job.yaml"), [parseOverride(set)])).value;
  expect("train" in data && resolve(data.dir, data.train as string)).toBe(resolve(file));
});

describe.skipIf(process.platform === "win32")("predict --out", () => {
  async function* lines(failure?: Error): AsyncGenerator<string> {
    yield "a\n";
    if (failure) throw failure;
    yield "b\n";
  }

  test("keeps a link, and replaces its file only with a whole result", async () => {
    symlinkSync("scores.csv", work.path("link"));
    await expect(writeOutFile(work.path("link"), lines(new Error("a bad row")))).rejects.toThrow("a bad row");
    expect(readFileSync(work.path("scores.csv"), "utf8")).toBe("precious");
    await writeOutFile(work.path("link"), lines());
    expect(readFileSync(work.path("scores.csv"), "utf8")).toBe("a\nb\n");
    expect(lstatSync(work.path("link")).isSymbolicLink()).toBe(true);
  });

  test("makes the file that a link lacks", async () => {
    symlinkSync("new.csv", work.path("dangling"));
    await writeOutFile(work.path("dangling"), lines());
    expect(readFileSync(work.path("new.csv"), "utf8")).toBe("a\nb\n");
  });

  test("writes into a pipe", async () => {
    const pipe = work.path("pipe");
    execFileSync("mkfifo", [pipe]);
    const [text] = await Promise.all([readFile(pipe, "utf8"), writeOutFile(pipe, lines())]);
    expect(text).toBe("a\nb\n");
    expect(lstatSync(pipe).isFIFO()).toBe(true);
  });
});
