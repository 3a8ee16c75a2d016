// Times steps of the real training path: each gathers and uploads a batch, and the clock stops when the device has.

import { type Device, type KernelTiming, measurePeak, roundUp } from "../compute/index.js";
import type { Timeline, TimeSpan } from "../job/index.js";
import { type Connections, modes, type StepAction } from "../pserver/index.js";
import { type Phases, type PhaseTimes, timesOf } from "../util/index.js";
import { findBottleneck } from "./bottleneck.js";
import type { Replica } from "./process.js";
import type { Steps } from "./steps.js";

/** An idle GPU takes seconds of work to raise its clock. */
const WARM_UP_MS = { cpu: 500, webgpu: 3000 };
const WINDOW_MS = 200;
const WINDOWS = 5;
const PROFILED_STEPS = 20;

interface Timing {
  readonly msPerStep: number;
  readonly phases: PhaseTimes;
  /** The work of the busiest server. */
  readonly serverMs: number;
}

/** Reports the median of several windows, each of whole periods of the mode. Trainers other than 0 only keep step. */
export async function timeSteps(
  steps: Steps,
  { job, precision, machine: { device }, phases: clock, events, request, rank }: Replica,
  { client, peers }: Connections,
): Promise<void> {
  const period = modes[job.cluster.mode].hasLocalWeights ? job.cluster.period : 1;
  const step = async (requested: StepAction): Promise<StepAction> => {
    if (steps.position.batch === 0) await steps.updater.startPass();
    const action = await steps.step(requested);
    if (steps.isPassOver) await steps.finishPass();
    return action;
  };
  if (rank > 0) {
    while ((await step("CONTINUE")) !== "STOP");
    return;
  }

  const time = async (count: number): Promise<Timing> => {
    const before = clock.read();
    const busyBefore = client?.busyMs ?? [];
    const first = steps.position.step;
    while (steps.position.step < first + roundUp(count, period)) await step("CONTINUE");
    await device.finish();
    const spent = clock.since(before);
    const taken = steps.position.step - first;
    const phases = timesOf((phase) => spent[phase] / taken);
    const serverMs = Math.max(0, ...busyBefore.map((ms, i) => client!.busyMs[i] - ms)) / taken;
    return { msPerStep: Object.values(phases).reduce((a, b) => a + b), phases, serverMs };
  };
  let estimate = (await time(1)).msPerStep;
  for (const began = performance.now(); performance.now() - began < WARM_UP_MS[device.kind];)
    estimate = (await time(Math.ceil(WINDOW_MS / 4 / estimate))).msPerStep;
  const windows: Timing[] = [];
  const count = Math.ceil(WINDOW_MS / estimate);
  while (windows.length < WINDOWS) windows.push(await time(count));
  const median = windows.toSorted((a, b) => a.msPerStep - b.msPerStep)[WINDOWS >> 1];

  const seen = request.isProfiled && {
    timeline: await recordTimeline(clock, roundUp(Math.min(count, PROFILED_STEPS), period), step),
    kernels: await profileKernels(device, () => step("CONTINUE")),
  };
  while ((await step("STOP")) !== "STOP");
  // A step that is skipped does less work, so a job that diverges has no time.
  await steps.updater.check();
  const peakBytes = device.peakBytes || undefined;
  const { msPerStep, phases, serverMs } = median;
  const bottleneck = (client ?? peers) && findBottleneck(phases, serverMs);
  if (seen)
    events.emit({
      event: "profile",
      phases,
      ...seen,
      peak: await measurePeak(device, precision),
    });
  const rowsPerSecond = (1000 * (steps.plan.rows / steps.plan.batches)) / msPerStep;
  events.emit({ event: "time", msPerStep, rowsPerSecond, phases, peakBytes, bottleneck });
}

/** The kernels' times in the median of several steps. */
async function profileKernels(device: Device, step: () => Promise<unknown>): Promise<KernelTiming[]> {
  const steps: KernelTiming[][] = [];
  while (steps.length < WINDOWS) steps.push(await device.profile(step));
  const total = (kernels: readonly KernelTiming[]): number => kernels.reduce((sum, { ms }) => sum + ms, 0);
  return steps.toSorted((a, b) => total(a) - total(b))[WINDOWS >> 1];
}

async function recordTimeline(
  phases: Phases,
  count: number,
  step: (requested: StepAction) => Promise<StepAction>,
): Promise<Timeline> {
  const steps: TimeSpan[] = [];
  const stretches: Timeline["stretches"][number][] = [];
  let origin: number | undefined;
  phases.read();
  phases.onSpan = (phase, startMs, ms) => stretches.push({ phase, startMs: startMs - (origin ??= startMs), ms });
  while (steps.length < count) {
    const first = stretches.length;
    await step("CONTINUE");
    // This ends the span under way, so that none lies in two steps.
    phases.read();
    const { startMs } = stretches[first];
    const last = stretches.at(-1)!;
    steps.push({ startMs, ms: last.startMs + last.ms - startMs });
  }
  phases.onSpan = undefined;
  return { steps, stretches };
}
