// Times steps of the real training path: each gathers and uploads a batch, and the clock stops when the device has.

import { type Device, type KernelTiming, measurePeak, type Precision, roundUp } from "../compute/index.js";
import type { Profile, Stretch, Timeline } from "../job/index.js";
import type { StepAction } from "../pserver/index.js";
import { type PhaseTimes, timesOf } from "../util/index.js";
import type { Trainer } from "./trainer.js";

/** An idle GPU takes seconds of work to raise its clock. */
const WARM_UP_MS = { cpu: 500, webgpu: 3000 };
const WINDOW_MS = 200;
const WINDOWS = 5;
const PROFILED_STEPS = 20;

export interface Timing {
  readonly msPerStep: number;
  readonly phases: PhaseTimes;
  /** On a GPU. */
  readonly peakBytes?: number;
  readonly profile?: Profile;
}

/** The median of several windows, each of whole `period`s. Trainers other than 0 only keep step, and return nothing. */
export async function timeSteps(
  trainer: Trainer,
  device: Device,
  { period, precision, isProfiled }: { period: number; precision: Precision; isProfiled?: boolean },
): Promise<Timing | undefined> {
  const step = async (wish: StepAction): Promise<StepAction> => {
    if (trainer.position.batch === 0) await trainer.updater.startPass();
    const intent = await trainer.step(wish);
    if (trainer.isPassOver) await trainer.finishPass();
    return intent;
  };
  if (trainer.share.rank > 0) {
    while ((await step("CONTINUE")) !== "STOP");
    return undefined;
  }

  const time = async (steps: number): Promise<Timing> => {
    const before = trainer.phases.read();
    const first = trainer.position.step;
    while (trainer.position.step < first + roundUp(steps, period)) await step("CONTINUE");
    await device.finish();
    const spent = trainer.phases.since(before);
    const phases = timesOf((phase) => spent[phase] / (trainer.position.step - first));
    return { msPerStep: Object.values(phases).reduce((a, b) => a + b), phases };
  };
  let estimate = (await time(1)).msPerStep;
  for (const began = performance.now(); performance.now() - began < WARM_UP_MS[device.kind];)
    estimate = (await time(Math.ceil(WINDOW_MS / 4 / estimate))).msPerStep;
  const windows: Timing[] = [];
  const steps = Math.ceil(WINDOW_MS / estimate);
  while (windows.length < WINDOWS) windows.push(await time(steps));
  const median = windows.toSorted((a, b) => a.msPerStep - b.msPerStep)[WINDOWS >> 1];

  const seen = isProfiled && {
    timeline: await timelineOf(trainer, roundUp(Math.min(steps, PROFILED_STEPS), period), step),
    kernels: await kernelsOf(device, () => step("CONTINUE")),
  };
  while ((await step("STOP")) !== "STOP");
  // A step that is refused does less work, so a job that diverges has no time.
  await trainer.updater.check();
  const timing = { ...median, peakBytes: device.peakBytes || undefined };
  if (!seen) return timing;
  return { ...timing, profile: { phases: median.phases, ...seen, peak: await measurePeak(device, precision) } };
}

/** Those of the median of several steps. */
async function kernelsOf(device: Device, step: () => Promise<unknown>): Promise<KernelTiming[]> {
  const steps: KernelTiming[][] = [];
  while (steps.length < WINDOWS) steps.push(await device.profile(step));
  const total = (kernels: readonly KernelTiming[]): number => kernels.reduce((sum, { ms }) => sum + ms, 0);
  return steps.toSorted((a, b) => total(a) - total(b))[WINDOWS >> 1];
}

async function timelineOf(
  { phases }: Trainer,
  count: number,
  step: (wish: StepAction) => Promise<StepAction>,
): Promise<Timeline> {
  const steps: Stretch[] = [];
  const stretches: Timeline["stretches"][number][] = [];
  let origin: number | undefined;
  phases.read();
  phases.onStretch = (phase, startMs, ms) => stretches.push({ phase, startMs: startMs - (origin ??= startMs), ms });
  while (steps.length < count) {
    const first = stretches.length;
    await step("CONTINUE");
    // This ends the stretch under way, so that none lies in two steps.
    phases.read();
    const { startMs } = stretches[first];
    const last = stretches.at(-1)!;
    steps.push({ startMs, ms: last.startMs + last.ms - startMs });
  }
  phases.onStretch = undefined;
  return { steps, stretches };
}
