// The pass loop. Every trainer runs it in step with the others; only trainer 0 has anywhere to record it.

import type { Intent } from "../pserver/index.js";
import type { Report } from "./events.js";
import type { Job } from "./job/schema.js";
import type { Trainer } from "./trainer.js";

const CHECKPOINT_INTERVAL_MS = 10 * 60 * 1000;
const PROGRESS_INTERVAL_MS = 100;

export interface PassLoop {
  readonly report: Report;
  /** Asks for a checkpoint and a stop after the step under way. */
  readonly signal?: AbortSignal;
  /** Saves the state at the trainer's position. The other trainers wait for it at their next step. */
  readonly checkpoint?: (passCost: number) => Promise<void>;
}

/** Returns whether all passes were done. Either way, the last step is in a checkpoint. */
export async function runPasses(trainer: Trainer, { train }: Job, loop: PassLoop): Promise<boolean> {
  const { updater } = trainer;
  const { rows, batches } = trainer.plan;
  let passCost = 0;
  let [passBegan, lastCheckpoint, lastProgress] = [performance.now(), performance.now(), 0];

  const wish = (): Intent => {
    if (loop.signal?.aborted) return "STOP";
    if (!loop.checkpoint) return "CONTINUE";
    const { step, batch } = trainer.position;
    const isDue = train.checkpointEvery
      ? (step + 1) % train.checkpointEvery === 0
      : batch + 1 === batches || performance.now() - lastCheckpoint > CHECKPOINT_INTERVAL_MS;
    return isDue ? "CHECKPOINT" : "CONTINUE";
  };

  if (trainer.position.pass < train.passes) await updater.startPass();
  while (trainer.position.pass < train.passes) {
    const intent = await trainer.step(wish());
    const { step, pass, batch } = trainer.position;
    if (performance.now() - lastProgress > PROGRESS_INTERVAL_MS) {
      lastProgress = performance.now();
      loop.report({ event: "progress", pass: pass + 1, batch, batches, step });
    }

    if (trainer.isPassOver || intent !== "CONTINUE") passCost += await trainer.takeCost();
    if (trainer.isPassOver) {
      await updater.finishPass();
      const seconds = (performance.now() - passBegan) / 1000;
      loop.report({ event: "pass", pass: pass + 1, cost: passCost / rows, step, seconds });
      trainer.nextPass();
      [passCost, passBegan] = [0, performance.now()];
    }

    const isFinished = trainer.position.pass === train.passes;
    if (intent !== "CONTINUE" || isFinished) {
      await loop.checkpoint?.(passCost);
      lastCheckpoint = performance.now();
    }
    if (isFinished) break;
    if (intent === "STOP") return false;
    if (trainer.position.batch === 0) await updater.startPass();
  }
  return true;
}
