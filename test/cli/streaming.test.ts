// Whole runs on data that streams, or that has bad rows.
import { readFileSync } from "node:fs";
import { expect, test, vi } from "vitest";
import { RunDisplay } from "../../dist/cli/progress.js";
import { parseOverride, type RunEvent } from "../../dist/job/index.js";
import { runJob } from "../../dist/launch/index.js";
import { Workspace } from "../support/cli.js";
import { areIdentical, factsOf, HEART_JOB, heartFiles, resumesAsUnbroken, trainHere } from "../support/runs.js";

const work = new Workspace({
  ...heartFiles,
  "job.yaml": HEART_JOB.replace("test: heart_scale", "test: heart_scale, memoryMiB: 0.004"),
  dirty: `+1 1:x\n${heartFiles.heart_scale}oops\n`,
});

test("a streamed run that stops in the middle of a pass resumes bit for bit", async () => {
  const stop = new AbortController();
  const request = { jobFile: work.path("job.yaml"), device: "cpu", threads: 1 } as const;
  await runJob(
    {
      ...request,
      overrides: [parseOverride("train.checkpointEvery=1")],
      out: { path: work.path("cut"), reuse: "refuse" },
    },
    { signal: stop.signal, onEvent: (event) => event.event === "checkpoint" && event.step === 13 && stop.abort() },
  );
  // Training goes on while a checkpoint is written, but by no more than to the next.
  const { position } = await factsOf(work.path("cut"), "checkpoint");
  expect(position).toMatchObject({ pass: 1, batch: expect.toBeOneOf([4, 5]) });
  expect(await resumesAsUnbroken(work, "cut")).toBe(true);
});

test("bad rows are listed in the run's folder, and the launcher's trainers get the rest from it", async () => {
  const run = work.scull(
    "train job.yaml --json --out dirty-run --trainers 2 --set data.train=dirty --set data.maxBadRows=2",
  );
  await trainHere(work, "clean", { set: ["cluster.slices=2"] });
  await run.succeeds();
  const warning = await run.event("note", ({ level }) => level === "warning");
  expect(warning.message).toMatch(/^Bad rows skipped: 2, listed in .*bad-rows.txt$/);
  await run.event("note", ({ message }) => /^The first: .*"1:x"/.test(message));
  const report = readFileSync(work.path("dirty-run", "report.html"), "utf8");
  expect(report).toContain(`<p class="alert">Warning: ${warning.message}</p>`);
  expect(report).not.toContain("1:x");

  const display = await RunDisplay.open();
  const log = vi.spyOn(console, "log").mockImplementation(() => {});
  for (const event of run.events) display.show(event as RunEvent);
  const printed = log.mock.calls.flat();
  log.mockRestore();
  expect(printed.filter((line) => line.startsWith("Warning"))).toEqual(Array(2).fill(`Warning: ${warning.message}`));
  expect(printed.at(-1)).toBe(`Warning: ${warning.message}`);

  await run.event("note", ({ message }) => message.startsWith("The training data streams"));
  expect(readFileSync(work.path("dirty-run", "bad-rows.txt"), "utf8")).toMatch(
    /^.*dirty, line 1, column "features": .*"1:x"\n.*dirty, line 272, column "label": .*"oops"\n$/,
  );
  const { stderr } = await work.scull("test dirty-run heart_* dirty").succeeds();
  expect(stderr).toMatch(/Skipped dirty, line 1,.*\nSkipped dirty, line 272,/);
  expect(await areIdentical(work.path("dirty-run"), work.path("clean"))).toBe(true);
});
