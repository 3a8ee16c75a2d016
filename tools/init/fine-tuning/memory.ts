// Finds how many rows a fine-tuning step can take at once, from the compiler's plan for the longest row.

import { fitsCpu, type PlannedJob, planStep } from "../../../trainer/index.js";

export interface BatchFit {
  readonly rows: number;
  readonly device: "cpu" | "gpu";
}

/** WebGPU does not tell a GPU's memory, so a step gets what a card of 8 GiB has to spare beside a mid-sized model. */
const GPU_STEP_BYTES = 2 ** 32;

/** Halves `rows` until a step fits the CPU or, if not even `fewest` rows do, a GPU. */
export async function fitBatch(loaded: PlannedJob, rows: number, fewest: number): Promise<BatchFit> {
  if (fitsCpu(loaded, { bytes: 0 }))
    for (let some = rows; some >= fewest; some /= 2)
      if (fitsCpu(loaded, await planStep(loaded, some, "cpu"))) return { rows: some, device: "cpu" };
  for (let some = rows; some > fewest; some /= 2) {
    const { bytes, oversized } = await planStep(loaded, some, "webgpu");
    if (bytes <= GPU_STEP_BYTES && !oversized) return { rows: some, device: "gpu" };
  }
  return { rows: fewest, device: "gpu" };
}
