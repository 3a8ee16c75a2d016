// Times steps of the real training path: each gathers and uploads a batch, and the clock stops when the device has.

import { type Device, roundUp } from "../compute/index.js";
import type { Intent } from "../pserver/index.js";
import type { Trainer } from "./trainer.js";

/** An idle GPU takes seconds of work to raise its clock. */
const WARM_UP_MS = { cpu: 500, webgpu: 3000 };
const WINDOW_MS = 200;
const WINDOWS = 5;

/** The median milliseconds a step, over several windows. Each is of whole `period`s. Trainers other than 0 only keep step, and return nothing. */
export async function timeSteps(trainer: Trainer, device: Device, period = 1): Promise<number | undefined> {
  const step = async (wish: Intent): Promise<Intent> => {
    if (trainer.position.batch === 0) await trainer.updater.startPass();
    const intent = await trainer.step(wish);
    if (trainer.isPassOver) await trainer.finishPass();
    return intent;
  };
  if (trainer.share.rank > 0) {
    while ((await step("CONTINUE")) !== "STOP");
    return undefined;
  }

  const time = async (steps: number): Promise<number> => {
    const [began, first] = [performance.now(), trainer.position.step];
    while (trainer.position.step < first + roundUp(steps, period)) await step("CONTINUE");
    await device.finish();
    return (performance.now() - began) / (trainer.position.step - first);
  };
  let estimate = await time(1);
  for (const began = performance.now(); performance.now() - began < WARM_UP_MS[device.kind];)
    estimate = await time(Math.ceil(WINDOW_MS / 4 / estimate));
  const windows: number[] = [];
  while (windows.length < WINDOWS) windows.push(await time(Math.ceil(WINDOW_MS / estimate)));
  while ((await step("STOP")) !== "STOP");
  // A step that is refused does less work, so a job that diverges has no time.
  await trainer.updater.check();
  return windows.toSorted((a, b) => a - b)[WINDOWS >> 1];
}
