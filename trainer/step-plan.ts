// What forward and backward over one slice will take, found from the compiler's plan alone.

import {
  ceilDiv,
  type DeviceKind,
  DryRunDevice,
  MIN_FUSED_LENGTH,
  type Precision,
  precisionOn,
  sumOf,
} from "../compute/index.js";
import { bytesOfTensors, compileTraining, GradientMachine, ModelError } from "../gradientmachine/index.js";
import { splitsFiles } from "../job/index.js";
import { modes } from "../pserver/index.js";
import { plural } from "../util/index.js";
import { slotsIn } from "./model-state.js";
import { assignSlices, sliceCapacity, stepRowsOf } from "./pass-plan.js";
import type { Preparation } from "./preparation.js";

export type PlannedJob = Pick<Preparation, "job" | "data" | "network">;

export interface StepPlan {
  readonly precision: Precision;
  /** The slice's inputs, activations and temporaries. */
  readonly bytes: number;
  /** The largest buffer of the model or of the step, if it is more than the back end can have. */
  readonly oversized?: { readonly label: string; readonly bytes: number };
  readonly launches: number;
  /** The least memory traffic of all launches, and the arithmetic of their matmuls. */
  readonly bytesMoved: number;
  readonly flops: number;
}

/** Plans a slice of `rows` at the longest sequence. A precision that the back end lacks is planned as f32. */
export async function planStep({ job, data, network }: PlannedJob, rows: number, kind: DeviceKind): Promise<StepPlan> {
  const device = await DryRunDevice.open(kind);
  const machine = await GradientMachine.create(network, device);
  const weightBytes = device.peakBytes;
  const precision = precisionOn(device, job.train.precision === "f32" ? "f32" : "auto");
  const { longest } = data.train;
  const step = await compileTraining(machine, { rows, longest, precision, seed: job.train.seed });
  const { launches } = device;
  // Shorter slices reuse these buffers, but their attention is not fused, and its scores may be larger than any.
  if (longest >= MIN_FUSED_LENGTH) await step.compileFor(MIN_FUSED_LENGTH / 2);
  const { peakBytes, largest } = device;
  return {
    precision,
    bytes: peakBytes - weightBytes - 4 * network.layout.size,
    oversized: largest.bytes > device.maxBufferBytes ? largest : undefined,
    launches: launches.length,
    bytesMoved: sumOf(launches.map(({ bytes }) => bytes)),
    flops: sumOf(launches.map(({ flops }) => flops)),
  };
}

/** The CPU back end has 4 GiB. It also needs offset tables, scratch memory and the programs that score, which no plan of a step has. */
const USABLE_CPU_BYTES = 0.95 * 2 ** 32;

export function fitsCpu(preparation: PlannedJob, { bytes }: Pick<StepPlan, "bytes">): boolean {
  // Weights, their gradient, its sum over the slices, and the optimizer's state.
  const copies = 3 + slotsIn(preparation).length;
  const { layout, buffers } = preparation.network;
  return 4 * layout.size * copies + bytesOfTensors(buffers) + bytes <= USABLE_CPU_BYTES;
}

/** The most that `cluster.slices` and `train.accumulate` may be. */
const MAX_PARTS = 1024;

/** Says which setting would let a step of the same batch fit the CPU back end. */
export async function adviceToFitCpu(preparation: Preparation): Promise<string> {
  const { job, data, slices } = preparation;
  const { isAsynchronous, hasLocalWeights } = modes[job.cluster.mode];
  const canSlice = !isAsynchronous && !hasLocalWeights && !splitsFiles(job.data);
  const { batchSize, accumulate } = job.train;
  const count = canSlice ? slices : accumulate;
  for (let parts = 2, rows = Infinity; rows > 1 && parts * count <= MAX_PARTS; parts *= 2) {
    rows = sliceCapacity(
      data.train.count,
      stepRowsOf(job),
      parts * assignSlices(job, 0, slices).slices,
      preparation.network.retrieval?.groupRows,
    );
    const plan = await planStep(preparation, rows, "cpu").catch((error) => {
      // A batch norm refuses a slice of one row.
      if (!(error instanceof ModelError)) throw error;
    });
    if (!plan || !fitsCpu(preparation, plan)) continue;
    const flags = canSlice
      ? `--set cluster.slices=${parts * slices}`
      : `--set train.batchSize=${ceilDiv(batchSize, parts)} --set train.accumulate=${parts * accumulate}`;
    return `A step fits if it is accumulated in slices of ${plural(rows, "row")}: ${flags}`;
  }
  return "Not even the smallest slice fits beside the model; use a GPU, a smaller batch or model, or shorter sequences";
}
