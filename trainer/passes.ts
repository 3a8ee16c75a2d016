// The pass loop. Trainers run it in step with one another; only trainer 0 has anywhere to record it.

import type { Best } from "../checkpoint/index.js";
import type { Scores } from "../gradientmachine/index.js";
import { hasStalled, type Job, type Report } from "../job/index.js";
import type { StepAction } from "../pserver/index.js";
import { PeerLostError } from "../rpc/index.js";
import type { Trainer } from "./trainer.js";

const CHECKPOINT_SECONDS = 600;
const PROGRESS_INTERVAL_MS = 100;

export interface PassLoop {
  readonly report: Report;
  /** Whether to make a checkpoint and stop after the step under way. */
  readonly isStopping: () => boolean;
  /** If the job can recover: why this trainer would end its generation at a checkpoint, if it would. */
  readonly reasonToRegroup?: () => string | undefined;
  /** Is called once that checkpoint is on disk, before any trainer ends the generation. */
  readonly regrouping: (step: number) => void;
  /** Is called after each step. */
  readonly stepped?: () => void;
  /** Throws if training should not go on. */
  readonly check: () => void;
  /** This trainer's part in saving the state at its position. */
  readonly checkpoint: (passCost: number) => Promise<void>;
  /** Resolves when the last checkpoint is on disk. */
  readonly flush: () => Promise<void>;
  /** Scores the pass that has just ended. The others wait for this at their next step. */
  readonly validate?: () => Promise<Scores>;
  readonly best?: () => Best | undefined;
}

/** Returns whether training is finished. Either way, the last step is on its way to a checkpoint. */
export async function runPasses(trainer: Trainer, job: Job, loop: PassLoop): Promise<boolean> {
  const { train } = job;
  const { updater, phases } = trainer;
  const { rows, batches } = trainer.plan;
  let passCost = 0;
  let passBegan = performance.now();
  let lastCheckpoint = performance.now();
  let lastProgress = 0;
  let savedStep = trainer.position.step;

  /** Some modes hear a wish only at a later step, so it lasts until it is met. */
  const wish = (): StepAction => {
    if (loop.isStopping()) return "STOP";
    if (loop.reasonToRegroup?.()) return "CHECKPOINT";
    const { checkpointEvery: every = Infinity, checkpointSeconds = every < Infinity ? Infinity : CHECKPOINT_SECONDS } =
      train;
    const isDue =
      Math.floor((trainer.position.step + 1) / every) > Math.floor(savedStep / every) ||
      performance.now() - lastCheckpoint > 1000 * checkpointSeconds;
    return isDue && trainer.share.rank === 0 ? "CHECKPOINT" : "CONTINUE";
  };

  /** Only trainer 0 knows the best pass, and tells the others. */
  const isOver = async (): Promise<boolean> => {
    const { pass, batch } = trainer.position;
    if (updater.progress?.isConverged && pass < train.passes) {
      loop.report({ event: "note", message: `Stopping early: ${job.optimizer.type} makes no more progress` });
      return true;
    }
    if (pass === train.passes || batch > 0 || train.patience === undefined) return pass === train.passes;
    const [stalled] = await trainer.group.sum([Number(loop.best !== undefined && hasStalled(job, pass, loop.best()))]);
    if (stalled)
      loop.report({ event: "note", message: `Stopping early: none of the last ${train.patience} passes was the best` });
    return stalled > 0;
  };

  /** Resolves, on every trainer, once trainer 0 has the checkpoint on disk. */
  async function awaitCheckpoint(): Promise<void> {
    await loop.flush();
    await trainer.group.sum([0]);
  }

  if (await isOver()) return true;
  await updater.startPass();
  for (;;) {
    loop.check();
    const intent = await trainer.step(wish());
    const { step, pass, batch } = trainer.position;
    if (performance.now() - lastProgress > PROGRESS_INTERVAL_MS) {
      lastProgress = performance.now();
      loop.report({ event: "progress", pass: pass + 1, batch, batches, step });
    }

    loop.stepped?.();

    const { isPassOver } = trainer;
    if (isPassOver || intent !== "CONTINUE") passCost += await trainer.takeCost();
    const isAccepted = isPassOver && (await trainer.finishPass());
    if (isPassOver) {
      const seconds = (performance.now() - passBegan) / 1000;
      const standing = updater.progress?.standing;
      loop.report({
        event: "pass",
        pass: pass + 1,
        cost: passCost / rows,
        step,
        seconds,
        discarded: trainer.takeDiscarded(),
        ...(standing && { ...standing, accepted: isAccepted }),
        validation: isAccepted && loop.validate ? await phases.during("test", loop.validate) : undefined,
      });
      passCost = 0;
      passBegan = performance.now();
    }

    const isFinished = await isOver();
    if (intent !== "CONTINUE" || isFinished || (isAccepted && !train.checkpointEvery)) {
      await phases.during("checkpoint", () => loop.checkpoint(passCost));
      lastCheckpoint = performance.now();
      savedStep = step;
    }
    if (isFinished) return true;
    if (intent === "STOP") {
      await awaitCheckpoint();
      return false;
    }
    if (intent === "CHECKPOINT" && loop.reasonToRegroup) {
      const reason = loop.reasonToRegroup();
      const [wishes] = await trainer.group.sum([Number(reason !== undefined)]);
      if (wishes > 0) {
        await awaitCheckpoint();
        loop.regrouping(step);
        // A trainer that leaves ends the generation for all, so none may until all have passed the line above.
        await trainer.group.sum([0]).catch(() => {});
        throw new PeerLostError(reason ?? "a trainer is joining or leaving");
      }
    }
    if (trainer.position.batch === 0) await updater.startPass();
  }
}
