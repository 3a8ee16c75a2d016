// Checks a job's gradients on its first batch.

import { loadTensors, attachLocalTables } from "../checkpoint/index.js";
import type { Device } from "../compute/index.js";
import { BatchBuffer } from "../data/index.js";
import {
  checkGradients,
  compileTraining,
  type GradientCheck,
  GradientMachine,
  longestIn,
} from "../gradientmachine/index.js";
import { loadJob } from "../job/index.js";
import { type Preparation, Preparer, type RunRequest, sliceCapacity } from "../trainer/index.js";

export async function* checkJobGradients(request: RunRequest, device: Device): AsyncGenerator<GradientCheck> {
  const preparer = new Preparer(await loadJob(request.jobFile, request.overrides));
  let preparation: Preparation | undefined;
  try {
    const { job, data, network, initial, slices } = (preparation = await preparer.prepare(request));
    const { seed, batchSize } = job.train;
    const machine = await GradientMachine.create(network, device);
    await loadTensors(machine, [...network.parameters, ...network.buffers], { tensors: initial.tensors, seed });
    await attachLocalTables(machine, job, { tensors: initial.tensors, seed }, false);
    const count = sliceCapacity(data.train.count, batchSize, slices);
    const { source, rows } = await data.train.pick({ seed, pass: 0 }, 0, count);
    const batch = new BatchBuffer(count).fill(source, rows);
    const step = await compileTraining(machine, { rows: count, longest: longestIn(batch), precision: "f32", seed });
    yield* checkGradients(step, batch, {
      step: 0,
      firstRow: 0,
      batchRows: count,
      totals: network.totals(source.values, rows),
    });
  } finally {
    await preparation?.initial.tensors?.close();
    await preparer.close();
  }
}
