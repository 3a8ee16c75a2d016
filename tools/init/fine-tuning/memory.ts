// Fits a fine-tuning step in memory, by the compiler's plan for the longest row.

import { product, sumOf } from "../../../compute/index.js";
import { fitsCpu, type PlannedJob, planStep } from "../../../trainer/index.js";

export interface MemoryFit {
  /** In a batch. */
  readonly rows: number;
  readonly device: "cpu" | "gpu";
  /** Of frozen weights. */
  readonly bits?: 16;
  readonly recompute?: true;
}

export interface MemoryNeeds {
  /** The rows of a step, and the fewest that a batch may have. */
  readonly rows: number;
  readonly fewest: number;
  /** Whether a batch's rows are one another's negatives, so that a smaller one learns less. */
  readonly hasNegatives: boolean;
}

/** As f32, this many weights take 1 GiB. */
const LARGE_MODEL = 2 ** 28;
/** WebGPU does not tell a GPU's memory, so a step gets what a card of 8 GiB has to spare beside a mid-sized model. */
const GPU_STEP_BYTES = 2 ** 32;

/** `plan` builds the job with the given batch size, precision and recomputation. */
export async function fitInMemory(
  needs: MemoryNeeds,
  plan: (fit: MemoryFit) => Promise<PlannedJob>,
): Promise<MemoryFit> {
  const whole: MemoryFit = { rows: needs.rows, device: "cpu" };
  const fitWith = async (savings: Partial<MemoryFit>): Promise<MemoryFit> => ({
    ...savings,
    ...(await fitBatch(await plan({ ...whole, ...savings }), needs)),
  });
  const planned = await plan(whole);
  const frozen = sumOf(planned.network.frozen.map(({ shape }) => product(shape)));
  if (frozen >= LARGE_MODEL) return fitWith({ bits: 16, recompute: true });

  // Recomputing takes about a third more time, and accumulating small batches hardly any.
  const plain = await fitBatch(planned, needs);
  const lacksNegatives = needs.hasNegatives && plain.rows < needs.rows;
  if (plain.device === "cpu" && !lacksNegatives) return plain;
  const lean = await fitWith({ recompute: true });
  return lean.device !== plain.device || (lacksNegatives && lean.rows > plain.rows) ? lean : plain;
}

/** Halves the rows until a step fits the CPU or, if not even the fewest do, a GPU. */
async function fitBatch(job: PlannedJob, { rows, fewest }: MemoryNeeds): Promise<MemoryFit> {
  if (fitsCpu(job, { bytes: 0 }))
    for (let some = rows; some >= fewest; some /= 2)
      if (fitsCpu(job, await planStep(job, some, "cpu"))) return { rows: some, device: "cpu" };
  for (let some = rows; some > fewest; some /= 2) {
    const { bytes, oversized } = await planStep(job, some, "webgpu");
    if (bytes <= GPU_STEP_BYTES && !oversized) return { rows: some, device: "gpu" };
  }
  return { rows: fewest, device: "gpu" };
}
