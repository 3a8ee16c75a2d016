// A cluster follows a folder while its processes, and those of a server of its model, are killed at random.
import { basename } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test, vi } from "vitest";
import { Random, range } from "../../../dist/compute/index.js";
import { type Command, hasSignals, Workspace } from "../../support/cli.js";
import { eventsOf } from "../../support/here.js";
import { factsOf, metricsOf, tensorsOf } from "../../support/runs.js";
import { checkpointsIn, deliver, followUntil, JOB, logOf, publishedIn, type Weights } from "./support.js";

const FILES = Number(process.env.SCULL_TEST_STREAM_FILES ?? 6);
const SEED = process.env.SCULL_TEST_STREAM_SEED ?? "faults";
const TRAIN =
  "train job.yaml --out run --trainers 2 --pservers 2 --set train.checkpointEvery=7 --set cluster.restarts=1000 --json";

const work = new Workspace({ "job.yaml": JOB });
const rows = logOf(0)
  .trim()
  .split("\n")
  .slice(1, 60)
  .map((line) => ({ user: line.split(",")[0], item: line.split(",")[1] }));
work.write("rows.jsonl", rows.map((row) => JSON.stringify(row)).join("\n"));

test.runIf(hasSignals)(
  "each row is trained on once, and every publication is the whole model",
  { timeout: 60_000 * FILES },
  async () => {
    const random = new Random(SEED);
    // The names fall, so that the order of a recovery's files is not that of their coming.
    const names = range(FILES).map((hour) => `${900 - hour}.csv`);
    deliver(work, `logs/${names[0]}`, logOf(0));
    const trainer = work.scull(TRAIN);
    await trainer.event("published");
    const serve = (): Command => work.scull("serve run --listen 127.0.0.1:0 --follow --json");
    let server = serve();

    /** What the folder has published, each with the order of the files at that time. */
    const seen: { step: number; order: string[]; weights: Weights }[] = [];
    let handled = 0;
    async function readPublications(): Promise<void> {
      const order: string[] = [];
      const events = trainer.events.slice();
      const start = events.findLastIndex(({ event }) => event === "start");
      for (const { event, pass, file } of events) if (event === "pass") order[pass - 1] = file;
      for (const { event, file } of events.slice(Math.max(start, handled))) {
        const sequence = event === "published" && /-(\d+)\.safetensors$/.exec(file)?.[1];
        if (sequence) seen.push({ ...(await publishedIn(work.path("run"), Number(sequence))), order });
      }
      handled = events.length;
    }
    const lastOf = (name: string) => trainer.events.findLast(({ event }) => event === name)!;
    const caughtUp = (files: number) =>
      vi.waitFor(
        () => {
          const since = trainer.events.slice(trainer.events.indexOf(lastOf("start")));
          expect(since.some(({ event, step }) => event === "published" && step === 5 * files)).toBe(true);
        },
        { timeout: 50_000, interval: 20 },
      );

    for (let hour = 1; hour < FILES; hour++) {
      const { processes } = lastOf("start");
      const starts = trainer.events.filter(({ event }) => event === "start").length;
      deliver(work, `logs/${names[hour]}`, logOf(hour));
      await sleep(400 * random.uniform());
      process.kill(processes[random.below(processes.length)].pid, "SIGKILL");
      if (random.uniform() < 0.4) {
        server.kill();
        server = serve();
      }
      await vi.waitFor(
        () => expect(trainer.events.filter(({ event }) => event === "start").length).toBeGreaterThan(starts),
        { timeout: 50_000 },
      );
      await caughtUp(hour + 1);
      await readPublications();
    }

    const { address } = await server.event("listening");
    const expected = (await eventsOf(work, "predict run rows.jsonl")).map((line) => ({ ...line, event: undefined }));
    const served = async () =>
      (await fetch(`http://${address}/predict`, { method: "POST", body: JSON.stringify(rows) })).json();
    await vi.waitFor(async () => expect(await served()).toEqual(expected), { timeout: 30_000, interval: 100 });
    process.kill(trainer.pid, "SIGTERM");
    await trainer.ended;

    const order = (await factsOf(work.path("run"), "checkpoint")).stream!.files.map(([name]) => name);
    expect(order.map((name) => basename(name)).sort()).toEqual(names.toSorted());
    expect(metricsOf(work.path("run")).map(({ file, rows: count }) => [file, count])).toEqual(
      order.map((name) => [name, 300]),
    );

    /** The weights after each step of one process that takes the files in an order. */
    const runs = new Map<string, Map<number, Weights>>();
    async function unbroken(files: string[]): Promise<Map<number, Weights>> {
      const known = [...runs].find(([others]) => others.startsWith(files.join()));
      if (known) return known[1];
      const out = `unbroken-${runs.size}`;
      const set = [
        `data.train=${JSON.stringify(files.map((name) => work.path(name)))}`,
        "train.checkpointEvery=1",
        "train.publishSeconds=1000",
      ];
      await followUntil(work, out, files.length, { set });
      return runs.set(files.join(), await checkpointsIn(work.path(out))).get(files.join())!;
    }
    await unbroken(order);
    expect(await tensorsOf(work.path("run"), "checkpoint")).toEqual(
      await tensorsOf(work.path("unbroken-0"), "checkpoint"),
    );
    expect(seen.length).toBeGreaterThan(0);
    for (const { step, order: files, weights } of seen)
      expect(weights, `step ${step}`).toEqual((await unbroken(files)).get(step));
  },
);
