// The account of a step's time, on a clock that the test moves, and the tables and the trace made of it.
import { expect, test } from "vitest";
import { formatPhases, formatProfile } from "../../dist/cli/profile.js";
import { formatTrace } from "../../dist/cli/trace.js";

import { Deferred, type Phase, Phases } from "../../dist/util/index.js";

const NONE = { host: 0, wire: 0, device: 0, waiting: 0, checkpoint: 0, test: 0 };

test("overlapping waits count once, and one that fails ends too", async () => {
  let now = 0;
  const phases = new Phases(() => now);
  const wait = (phase: Phase) => {
    const end = new Deferred<void>();
    const result = phases.during(phase, () => end.promise);
    return (error?: Error) => (error ? end.reject(error) : end.resolve(), result);
  };
  now += 1;
  const backward = wait("device");
  now += 2;
  const pushes = [wait("wire"), wait("wire")];
  now += 4;
  await backward();
  now += 8;
  await pushes[0]();
  now += 16;
  await expect(pushes[1](new Error("lost"))).rejects.toThrow("lost");
  const before = phases.read();
  now += 32;
  const [checkpoint, read] = [wait("checkpoint"), wait("device")];
  now += 64;
  await Promise.all([read(), checkpoint()]);
  expect(before).toEqual({ ...NONE, host: 1, device: 6, wire: 24 });
  expect(phases.since(before)).toEqual({ ...NONE, host: 32, checkpoint: 64 });
});

const profile = {
  phases: { ...NONE, host: 1, device: 3 },
  peak: { flopsPerSecond: 4e13, bytesPerSecond: 4e12 },
  kernels: [
    { layer: "norm", kind: "map", description: "[4096]", flops: 1e6, bytes: 2e8, startMs: 0, ms: 0.5 },
    { layer: "fc\x1b[2J", kind: "matmul", description: "64×8×9", flops: 3e10, bytes: 1e8, startMs: 0.5, ms: 1.5 },
    { layer: "out", kind: "reduce", description: "[10]", flops: 10, bytes: 40, startMs: 2, ms: 0 },
  ],
  timeline: {
    steps: [{ startMs: 0, ms: 4 }],
    stretches: [
      { phase: "host", startMs: 0, ms: 1.0000004 },
      { phase: "device", startMs: 1.0000004, ms: 2.9999996 },
    ] as const,
  },
};

test("a profile lists the largest kernel first, with its share of the nearer peak", () => {
  expect(formatProfile(profile).split("\n")).toEqual([
    "Layer   Kernel  Runs  ms      Share  Of peak           Computes",
    "fc [2J  matmul  1     1.500   75.0%  50.0% arithmetic  64×8×9",
    "norm    map     1     0.5000  25.0%  10.0% memory      [4096]",
    "out     reduce  1     0.000   0.0%   -                 [10]",
    "",
    "The device's peak: 40.00 TFLOP/s, 4000 GB/s",
    "",
    "Phase   ms     Share",
    "device  3.000  75.0%",
    "host    1.000  25.0%",
  ]);
  expect(formatPhases(profile.phases)).toBe("device 75.0%, host 25.0%");
});

test("a kernel that runs for each token has one line", () => {
  const [norm, product] = profile.kernels;
  const kernels = [product, ...[0.5, 1, 1, 1.5].map((ms) => ({ ...norm, ms })), { ...norm, bytes: 1e8 }];
  expect(
    formatProfile({ ...profile, kernels })
      .split("\n")
      .slice(1, 5),
  ).toEqual([
    "norm    map     4     4.000   66.7%  5.0% memory       [4096]",
    "fc [2J  matmul  1     1.500   25.0%  50.0% arithmetic  64×8×9",
    "norm    map     1     0.5000  8.3%   5.0% memory       [4096]",
    "",
  ]);
});

test("the repeats of a block share a line, and backward has its own", () => {
  const [norm] = profile.kernels;
  const forward = ["layer stack.0.norm", "layer stack.11.norm"].map((layer) => ({ ...norm, layer }));
  const kernels = [...forward, { ...forward[0], isBackward: true, ms: 3 }];
  expect(
    formatProfile({ ...profile, kernels })
      .split("\n")
      .slice(1, 4),
  ).toEqual([
    "layer stack.*.norm  map, backward  1     3.000  75.0%  1.7% memory   [4096]",
    "layer stack.*.norm  map            2     1.000  25.0%  10.0% memory  [4096]",
    "",
  ]);
});

test("a profile of a GPU with no clock says why it has no kernels", () => {
  const [note, peak, phases] = formatProfile({ ...profile, kernels: [] }).split("\n\n");
  expect(note).toContain("timestamp queries");
  expect([peak, phases]).toEqual(formatProfile(profile).split("\n\n").slice(1));
});

test("a trace has a track each for steps, phases and kernels, in microseconds", () => {
  const { traceEvents }: { traceEvents: Record<string, any>[] } = JSON.parse(formatTrace(profile));
  const trackOf = (tid: number) => traceEvents.find((event) => event.ph === "M" && event.tid === tid)!.args.name;
  const slices = traceEvents.filter(({ ph }) => ph === "X");
  expect(slices.map(({ tid, name, ts, dur }) => [trackOf(tid), name, ts, dur])).toEqual([
    ["Steps", "step 1", 0, 4000],
    ["Phases", "host", 0, 1000],
    ["Phases", "device", 1000, 3000],
    ["Kernels of one step", "norm: map", 0, 500],
    ["Kernels of one step", "fc\x1b[2J: matmul", 500, 1500],
    ["Kernels of one step", "out: reduce", 2000, 0],
  ]);
  expect(slices[3].args).toMatchObject({ description: "[4096]", flops: 1e6, bytes: 2e8 });
});
