// Checks a compiled step's gradients against differences of its own cost, along one direction for each parameter.

import { Random } from "../compute/index.js";
import type { PlacedParameter } from "../optimizers/index.js";
import type { Batch, SlicePosition } from "./batch.js";
import type { TrainingStep } from "./training-step.js";

export interface GradientCheck {
  readonly parameter: string;
  /** The cost's slope along the direction, by backward and by central differences. */
  readonly backward: number;
  readonly measured: number;
  readonly error: number;
  readonly tolerance: number;
  readonly passed: boolean;
}

const TOLERANCE = 0.01;
/** Relative changes of the cost to try. Large ones suffer from curvature and small ones from rounding. */
const CHANGES = [1e-2, 3e-3, 1e-3, 3e-4, 1e-4];
/** A change of the cost by this share of it is known to about the tolerance, in f32. */
const RESOLUTION = 1e-4;

const dot = (a: Float32Array, b: Float32Array): number => a.reduce((sum, value, i) => sum + value * b[i], 0);
const norm = (x: Float32Array): number => Math.sqrt(dot(x, x));

/** The step must be in f32. Its noise, as in dropout, depends only on `position`, and so stays the same throughout. */
export async function* checkGradients(
  step: TrainingStep,
  batch: Batch,
  position: SlicePosition,
): AsyncGenerator<GradientCheck> {
  async function costNow(): Promise<number> {
    await step.run(batch, position);
    return (await step.takeCost()) / position.batchRows;
  }

  async function check(parameter: PlacedParameter): Promise<GradientCheck> {
    const cost = Math.abs(await costNow());
    const weights = await step.weights.read(parameter);
    const gradient = await step.gradients.read(parameter);
    // The gradient gives a slope that stands out from rounding, and the noise finds what the gradient leaves out.
    const random = new Random("checkgrad", parameter.name);
    const noise = weights.map(() => random.normal());
    const ofGradient = 1 / (norm(gradient) || 1);
    const ofNoise = 0.5 / norm(noise);
    const direction = gradient.map((value, i) => value * ofGradient + noise[i] * ofNoise);
    const backward = dot(gradient, direction);
    const costAt = (distance: number): Promise<number> => {
      const moved = weights.map((weight, i) => weight + distance * direction[i]);
      step.weights.write(parameter.offset, moved);
      return costNow();
    };

    const maxDistance = Math.min(cost / Math.abs(backward) || Infinity, 10 * Math.max(1, norm(weights)));
    let best = { measured: NaN, error: Infinity };
    for (const [i, change] of CHANGES.entries()) {
      const distance = change * maxDistance;
      const roundingError = (RESOLUTION * cost) / (2 * distance);
      // Where rounding would hide the slope, anything would agree with it.
      if (i > 0 && (best.error < TOLERANCE / 10 || Math.abs(backward) < roundingError)) break;
      const measured = ((await costAt(distance)) - (await costAt(-distance))) / (2 * distance);
      const error =
        Math.abs(measured - backward) / (Math.max(Math.abs(measured), Math.abs(backward), roundingError) || 1);
      if (error < best.error) best = { measured, error };
    }
    step.weights.write(parameter.offset, weights);
    return { parameter: parameter.name, backward, ...best, tolerance: TOLERANCE, passed: best.error < TOLERANCE };
  }

  for (const parameter of step.layout.parameters) yield await check(parameter);
}
