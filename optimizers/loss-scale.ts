// Dynamic loss scaling for mixed precision. The cost is multiplied by the scale so that small gradients survive f16. An
// overflow skips the step and halves the scale, and many good steps double it. All of this happens on the device.

import { add, assign, concatenate, less, max, min, mul, slice, Variable, where } from "../compute/index.js";
import type { Assignment, Device, Precision, Tensor } from "../compute/index.js";

const INITIAL_SCALE = 2 ** 16;
const MAX_SCALE = 2 ** 24;
const GROWTH_INTERVAL = 2000;

/** The state of a loss scale that scales nothing. */
export const UNSCALED: readonly number[] = [1, 0];

export class LossScale {
  /** The scale, and the steps since it last changed. */
  readonly state = new Variable([2]);
  readonly scale: Tensor = slice(this.state, 0, 0, 1);

  private constructor(
    private readonly device: Device,
    private readonly precision: Precision,
  ) {}

  /** In f32 the scale is 1 for ever. */
  static async allocate(device: Device, precision: Precision): Promise<LossScale> {
    const created = new LossScale(device, precision);
    await device.allocate([created.state]);
    created.write(precision === "mixed" ? [INITIAL_SCALE, 0] : UNSCALED);
    return created;
  }

  async read(): Promise<number[]> {
    return [...(await this.device.read(this.state))];
  }

  write(state: readonly number[]): void {
    this.device.write(this.state, Float32Array.from(state));
  }

  /** Updates the scale after a step whose gradient was `finite` or not. */
  adapt(finite: Tensor): Assignment[] {
    if (this.precision === "f32") return [];
    const goodSteps = where(finite, add(slice(this.state, 0, 1, 1), 1), 0);
    const isWaiting = less(goodSteps, GROWTH_INTERVAL);
    const raised = where(isWaiting, this.scale, min(mul(this.scale, 2), MAX_SCALE));
    const scale = where(finite, raised, max(mul(this.scale, 0.5), 1));
    return [assign(this.state, concatenate([scale, where(isWaiting, goodSteps, 0)], 0))];
  }
}
