// In a model's process: watches the run's folder, and applies each delta between two batches.

import { setTimeout as sleep } from "node:timers/promises";
import type { Follower, Predictor } from "../../inference/index.js";
import type { SerialQueue } from "../../util/index.js";
import { type Notice, REPLACE_ME } from "./messages.js";

const POLL_MS = 200;
/** A new base that could not be loaded is asked for again after this long. */
const RELOAD_MS = 10_000;

/** `queue` runs the batches. */
export async function follow(
  follower: Follower,
  predictor: Predictor,
  queue: SerialQueue,
  send: (notice: Notice) => void,
): Promise<never> {
  let lastFault: string | undefined;
  let reloadMs = -Infinity;
  for (;;) {
    const news = await follower.poll().catch(({ message }: Error) => ({ kind: "fault", message }) as const);
    if (news?.kind === "delta") {
      await queue.run(async () => {
        try {
          await follower.apply(news.delta);
          await predictor.refresh();
        } catch (error) {
          // A model that is between two states must answer nothing more. The next call starts another process.
          send({ event: "note", message: `${news.delta.file.path} could not be applied: ${(error as Error).message}` });
          process.exit(1);
        }
        await news.delta.close();
        send({ event: "updated", step: follower.publication!.step });
      });
      continue;
    }
    if (news?.kind === "base" && performance.now() - reloadMs > RELOAD_MS) {
      reloadMs = performance.now();
      send(REPLACE_ME);
    }
    const fault = news?.kind === "fault" ? news.message : undefined;
    if (fault && fault !== lastFault)
      send({
        event: "note",
        message: `${fault}. The model of step ${follower.publication?.step} goes on serving, until the run writes its next base`,
      });
    lastFault = fault;
    await sleep(POLL_MS);
  }
}
