// Checkpoints that are damaged, cannot be written or come from a deposed writer, and a device that is lost.
import { execFile } from "node:child_process";
import { cpSync, mkdirSync, readdirSync, readFileSync } from "node:fs";
import { promisify } from "node:util";
import { beforeAll, describe, expect, onTestFinished, test, vi } from "vitest";
import { WebGpuDevice } from "../../../dist/compute/webgpu/device.js";
import { RunFolder } from "../../../dist/checkpoint/folder.js";
import { serveHere } from "../../pserver/support.js";
import { MAIN, Workspace } from "../../support/cli.js";
import { describeWithMounts, describeWithWebGpu } from "../../support/programs.js";
import { areIdentical, factsOf, heartFiles, resumesAsUnbroken, trainHere } from "../../support/runs.js";

const work = new Workspace(heartFiles);
const checkpointsIn = (run: string) =>
  readdirSync(work.path(run))
    .filter((name) => name.startsWith("checkpoint"))
    .sort();

/** A run that has been stopped, with its last three checkpoints. */
beforeAll(async () => {
  const stop = new AbortController();
  const set = ["train.checkpointEvery=5", "train.keepCheckpoints=3"];
  await trainHere(work, "stopped", {
    set,
    signal: stop.signal,
    watch: ({ event, pass }) => event === "pass" && pass === 3 && stop.abort(),
  });
  await trainHere(work, "unbroken");
});

function damaged(run: string, harm: Record<string, (bytes: Buffer) => Buffer>) {
  cpSync(work.path("stopped"), work.path(run), { recursive: true });
  for (const [name, change] of Object.entries(harm))
    work.write(`${run}/${name}.safetensors`, change(readFileSync(work.path(run, `${name}.safetensors`))));
  return trainHere(work, run, { reuse: "resume" });
}
const cut = (bytes: Buffer) => bytes.subarray(0, 100);
const flip = (bytes: Buffer) => ((bytes[bytes.length - 9] ^= 4), bytes);

describe("checkpoints", () => {
  test("are pruned to the last few, and to one when the run ends", () => {
    expect(checkpointsIn("stopped")).toEqual([
      "checkpoint-25.safetensors",
      "checkpoint-30.safetensors",
      "checkpoint.safetensors",
    ]);
    expect(checkpointsIn("unbroken")).toEqual(["checkpoint.safetensors"]);
  });

  test("come by time too", async () => {
    const events = await trainHere(work, "timed", {
      set: ["train.checkpointEvery=1000", "train.checkpointSeconds=1e-9"],
    });
    expect(events.filter(({ event }) => event === "checkpoint")).toHaveLength(51);
  });

  test.for([
    ["cut", { checkpoint: cut }, "cut short", 30],
    ["altered", { checkpoint: flip, "checkpoint-30": cut }, "is damaged", 25],
  ] as const)("that are %s give way to the last sound one", async ([run, harm, cause, step]) => {
    const events = await damaged(run, harm);
    expect(events.map(({ message }) => message).join("\n")).toMatch(
      new RegExp(`checkpoint.safetensors: .*${cause}.*Going on from .*checkpoint-${step}`),
    );
    expect(events.find(({ event }) => event === "start")!.step).toBe(step);
    expect(await areIdentical(work.path(run), work.path("unbroken"))).toBe(true);
  });

  test("that are all damaged are refused with the cause", async () => {
    const harm = { checkpoint: flip, "checkpoint-30": flip, "checkpoint-25": cut };
    await expect(damaged("ruined", harm)).rejects.toThrow(/checkpoint.safetensors: is damaged/);
  });

  test("of an earlier run are never fallen back on", async () => {
    cpSync(work.path("stopped"), work.path("replaced"), { recursive: true });
    const watch = ({ event }) =>
      void (event === "start" && expect(checkpointsIn("replaced")).toEqual(["checkpoint.safetensors"]));
    expect(await trainHere(work, "replaced", { reuse: "overwrite", watch })).toContainEqual(
      expect.objectContaining({ event: "start" }),
    );
  });

  test("cannot be replaced by a writer that was deposed in the middle of one", async () => {
    cpSync(work.path("stopped"), work.path("fenced"), { recursive: true });
    const [old, successor] = [0, 1].map(() => new RunFolder(work.path("fenced")));
    const facts = await factsOf(old.path, "checkpoint");
    const lock = await old.claim("resume");
    async function* chunks() {
      onTestFinished((await successor.claim("resume", true)).release);
      yield Float32Array.of(1);
    }
    const late = { ...facts, position: { ...facts.position, step: 99 } };
    await expect(old.saveCheckpoint(late, [{ name: "late", shape: [1], chunks }])).rejects.toThrow(
      "another trainer has taken over",
    );
    await lock.release();
    expect((await factsOf(old.path, "checkpoint")).position).toEqual(facts.position);
    expect(successor.isLocked).toBe(true);
  });
});

describeWithMounts("a full disk", () => {
  test("ends the run with the cause, and leaves the last checkpoint", async () => {
    mkdirSync(work.path("small"));
    const script = `mount -t tmpfs -o size=200k none small && "$0" "$@"; code=$?; cp -r small/run full; exit $code`;
    const line = "train job.yaml --device cpu --pservers 1 --out small/run --set train.keepCheckpoints=100".split(" ");
    const command = ["--mount", "sh", "-c", script, process.execPath, MAIN, ...line];
    await expect(promisify(execFile)("unshare", command, { cwd: work.path() })).rejects.toMatchObject({
      code: 1,
      stderr: expect.stringMatching(/checkpoint.safetensors: cannot be written: ENOSPC/),
      stdout: expect.not.stringContaining("Recovering"),
    });
    expect((await factsOf(work.path("full"), "checkpoint")).position.step).toBeGreaterThan(0);
    expect(await resumesAsUnbroken(work, "full")).toBe(true);
  });
});

describeWithWebGpu("a GPU that is lost", () => {
  /** Destroys the device under the run after its second pass. */
  function lose(run: string, set: string[] = []) {
    const opening = vi.spyOn(WebGpuDevice, "open");
    onTestFinished(() => opening.mockRestore());
    let isLost = false;
    const watch = ({ event, pass }) => {
      if (event !== "pass" || pass < 2 || isLost) return;
      isLost = true;
      void opening.mock.results[0].value.then(({ device }) => device.destroy());
    };
    return trainHere(work, run, { device: "webgpu", watch, set });
  }

  test("is opened again, and the run goes on from its checkpoint", async () => {
    expect(await lose("lost")).toContainEqual({
      event: "recovery",
      cause: expect.stringContaining("the GPU was lost"),
    });
    await trainHere(work, "kept", { device: "webgpu" });
    expect(await areIdentical(work.path("lost"), work.path("kept"))).toBe(true);
  });

  test("is given to all as a loss by a launcher's server, so that the launcher recovers", async () => {
    const opening = vi.spyOn(WebGpuDevice, "open");
    onTestFinished(() => opening.mockRestore());
    const onLoss = vi.fn();
    const server = await serveHere({ device: "webgpu", onLoss });
    const watch = ({ event }) =>
      void (event === "pass" && opening.mock.results[0].value.then(({ device }) => device.destroy()));
    const join = { rank: 0, servers: [server.address] };
    const loss = { name: "PeerLostError", message: expect.stringContaining("the GPU was lost") };
    await expect(trainHere(work, "served", { join, watch, set: ["cluster.restarts=0"] })).rejects.toMatchObject(loss);
    expect(await server.status()).toMatchObject({ state: "RECOVERING", cause: loss.message });
    expect(onLoss).toHaveBeenCalledExactlyOnceWith(0, expect.objectContaining(loss));
  });

  test("is named, if there are no restarts", async () => {
    await expect(lose("ended", ["cluster.restarts=0"])).rejects.toThrow("the GPU was lost");
    expect((await factsOf(work.path("ended"), "checkpoint")).position.step).toBeGreaterThan(0);
  });
});
