// Measures a device's peak FLOP/s and bandwidth, which a profile compares kernels with. WebGPU reports neither.

import type { Device, Program } from "./device.js";
import { add } from "./graph/elementwise.js";
import { matmulNT } from "./graph/primitives.js";
import { assign, Variable } from "./graph/tensor.js";
import { transpose } from "./graph/views.js";
import type { Precision } from "./lowering/kernel.js";

export interface Peak {
  readonly flopsPerSecond: number;
  readonly bytesPerSecond: number;
}

const SIDES = [256, 1024, 4096];
/** A matmul that takes longer is not tried at the next size, which is 64 times the work. */
const LONG_MS = 4;
/** More than a cache holds. */
const STREAMED_VALUES = 1 << 25;
const WINDOWS = 5;
const WINDOW_MS = 40;

/** The best of several windows, since other work can only slow one. */
async function timeProgram(device: Device, program: Program): Promise<number> {
  const time = async (repeats: number): Promise<number> => {
    const began = performance.now();
    for (let i = 0; i < repeats; i++) await program.run();
    await device.finish();
    return (performance.now() - began) / repeats;
  };
  await time(1);
  const times: number[] = [];
  const repeats = Math.ceil(WINDOW_MS / (await time(1)));
  while (times.length < WINDOWS) times.push(await time(repeats));
  return Math.min(...times);
}

/** The rates of a large square matmul, and of a pass over memory. Their variables stay on the device. */
export async function measurePeak(device: Device, precision: Precision): Promise<Peak> {
  let flopsPerSecond = 0;
  for (const side of SIDES) {
    const [a, b] = [0, 1].map(() => new Variable([side, side], precision === "mixed" ? "f16" : "f32"));
    const matmul = assign(new Variable([side, side]), matmulNT(a, transpose(b)));
    const ms = await timeProgram(device, await device.compile([matmul], precision));
    flopsPerSecond = Math.max(flopsPerSecond, (2000 * side ** 3) / ms);
    if (ms > LONG_MS) break;
  }
  const values = new Variable([STREAMED_VALUES]);
  const ms = await timeProgram(device, await device.compile([assign(values, add(values, 1))]));
  return { flopsPerSecond, bytesPerSecond: (8000 * STREAMED_VALUES) / ms };
}
