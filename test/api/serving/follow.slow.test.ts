// A loaded model that follows its run's folder answers as a fresh load of each state does.
import { cpSync, mkdirSync, readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test, vi } from "vitest";
import { watchFiles } from "../../../dist/api/serving/follow.js";
import { range } from "../../../dist/compute/index.js";
import { Workspace } from "../../support/cli.js";
import { runHere } from "../../support/here.js";
import { copyPublications, followUntil, JOB, logOf, publishedIn } from "../../trainer/stream/support.js";
import { children, load } from "./support.js";

const work = new Workspace({
  "job.yaml": JOB,
  ...Object.fromEntries(range(3).map((hour) => [`logs/${hour}.csv`, logOf(hour)])),
});
const rows = range(3)
  .flatMap((hour) => logOf(hour).trim().split("\n").slice(1, 80))
  .map((line) => ({ user: line.split(",")[0], item: line.split(",")[1] }));
work.write("rows.jsonl", rows.map((row) => JSON.stringify(row)).join("\n"));

const { copies, watch } = copyPublications(work, "run");
beforeAll(() => followUntil(work, "run", 3, { watch }));

async function expected(copy: string) {
  const { stdout } = await runHere(work.path(), ["predict", copy, "rows.jsonl", "--json", "--device", "cpu"]);
  return stdout
    .trim()
    .split("\n")
    .map((line) => ({ ...JSON.parse(line), event: undefined }));
}

/** Makes `folder` hold what `copy` does, as a trainer would: deltas first, and each file whole. */
function advance(
  folder: string,
  copy: string,
  edit = (_name: string, bytes: Buffer): Buffer | undefined => bytes,
): void {
  mkdirSync(folder, { recursive: true });
  for (const name of readdirSync(copy)
    .filter((one) => one.endsWith(".safetensors"))
    .sort()) {
    const bytes = edit(name, readFileSync(join(copy, name)));
    if (!bytes || (readdirSync(folder).includes(name) && readFileSync(join(folder, name)).equals(bytes))) continue;
    writeFileSync(join(folder, "next"), bytes);
    renameSync(join(folder, "next"), join(folder, name));
  }
}

const until = (check: () => unknown) => vi.waitFor(check, { timeout: 30_000, interval: 10 });

test.for([undefined, 1])(
  "with %s servers, deltas are applied in one process, through a fold, and evicted rows stop being served",
  async (pservers) => {
    const folder = work.path(`served-${pservers}`);
    advance(folder, copies[0]);
    const model = await load(folder, { follow: true, pservers });
    const started = children.length;
    for (const copy of copies.filter((_, i) => i % 3 === 0 || i === copies.length - 1)) {
      advance(folder, copy);
      const { step } = await publishedIn(copy);
      await until(() => expect(model.step).toBe(step));
      expect(await model.predictMany(rows)).toEqual(await expected(copy));
    }
    expect(children.length).toBe(started);
    expect((await model.predictMany(rows.slice(0, 79))).some(({ unknown }) => unknown.length > 0)).toBe(true);
  },
);

test.for(["damaged", "missing"])(
  "a delta that is %s leaves the last good model serving, until the next base",
  async (fault) => {
    const folder = work.path(fault);
    const notes: string[] = [];
    advance(folder, copies[0]);
    const model = await load(folder, {
      follow: true,
      onEvent: (event) => event.event === "note" && notes.push(event.message),
    });
    const spoil = (name: string, bytes: Buffer) =>
      !name.endsWith("-000003.safetensors") ? bytes : fault === "missing" ? undefined : bytes.fill(1, bytes.length - 4);
    advance(folder, copies[5], spoil);
    await until(() => expect(notes).toEqual([expect.stringContaining(`-000003.safetensors: is ${fault}`)]));
    expect(await model.predictMany(rows)).toEqual(await expected(copies[2]));

    advance(folder, copies.at(-1)!, spoil);
    await until(() => expect(model.step).toBe(15));
    expect(await model.predictMany(rows)).toEqual(await expected(copies.at(-1)!));
  },
);

test("without follow, a new process has the deltas that the first had, or fails", async () => {
  const folder = work.path("fixed");
  cpSync(copies[2], folder, { recursive: true });
  const model = await load(folder);
  const kill = () => new Promise((resolve) => children.at(-1)!.once("exit", resolve).kill("SIGKILL"));
  advance(folder, copies[4]);
  await kill();
  expect(await model.predictMany(rows)).toEqual(await expected(copies[2]));
  for (const name of readdirSync(folder).filter((one) => one.startsWith("delta"))) rmSync(join(folder, name));
  await kill();
  await expect(model.predictMany(rows)).rejects.toThrow("no longer holds the deltas");
});

test("a change in the files of candidates is noticed, as is a new one that matches", async () => {
  work.write("items/a.csv", "item\n1\n");
  const hasChanged = await watchFiles([work.path("items/*.csv")]);
  expect(await hasChanged()).toBe(false);
  work.write("items/b.csv", "item\n2\n");
  expect(await hasChanged()).toBe(true);
});
