// The pass loop. Every trainer runs it in step with the others; only trainer 0 has anywhere to record it.

import type { Scores } from "../gradientmachine/index.js";
import type { Intent } from "../pserver/index.js";
import type { Report } from "./events.js";
import { hasStalled, type Job } from "./job/schema.js";
import type { Best } from "./run/saved.js";
import type { Trainer } from "./trainer.js";

const CHECKPOINT_INTERVAL_MS = 10 * 60 * 1000;
const PROGRESS_INTERVAL_MS = 100;

export interface PassLoop {
  readonly report: Report;
  /** Asks for a checkpoint and a stop after the step under way. */
  readonly signal?: AbortSignal;
  /** Saves the state at the trainer's position. The other trainers wait for it at their next step. */
  readonly checkpoint?: (passCost: number) => Promise<void>;
  /** Scores the pass that has just ended. The others wait for this too. */
  readonly validate?: () => Promise<Scores>;
  readonly best?: () => Best | undefined;
}

/** Returns whether training is finished. Either way, the last step is in a checkpoint. */
export async function runPasses(trainer: Trainer, job: Job, loop: PassLoop): Promise<boolean> {
  const [{ train }, { updater }] = [job, trainer];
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

  /** Only trainer 0 knows the best pass, and tells the others. */
  const isOver = async (): Promise<boolean> => {
    const { pass, batch } = trainer.position;
    if (pass === train.passes || batch > 0 || train.patience === undefined) return pass === train.passes;
    const [stalled] = await updater.sum([Number(loop.best !== undefined && hasStalled(job, pass, loop.best()))]);
    if (stalled)
      loop.report({ event: "note", message: `Stopping early: none of the last ${train.patience} passes was the best` });
    return stalled > 0;
  };

  if (await isOver()) return true;
  await updater.startPass();
  for (;;) {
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
      trainer.nextPass();
      loop.report({
        event: "pass",
        pass: pass + 1,
        cost: passCost / rows,
        step,
        seconds,
        validation: await loop.validate?.(),
      });
      [passCost, passBegan] = [0, performance.now()];
    }

    const isFinished = await isOver();
    if (intent !== "CONTINUE" || isFinished) {
      await loop.checkpoint?.(passCost);
      lastCheckpoint = performance.now();
    }
    if (isFinished || intent === "STOP") return isFinished;
    if (trainer.position.batch === 0) await updater.startPass();
  }
}
