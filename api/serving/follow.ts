// In a model's process: watches the run's folder, and applies each delta between two batches.

import { setTimeout as sleep } from "node:timers/promises";
import { listFiles } from "../../data/index.js";
import { type Follower, fileIdentityOf, type Predictor } from "../../inference/index.js";
import type { SerialQueue } from "../../util/index.js";
import { type Notice, REPLACE_ME } from "./messages.js";

const POLL_MS = 200;
/** A new base that could not be loaded is asked for again after this long. */
const RELOAD_MS = 10_000;

/** New candidates or seen items need a new process, so they are looked for only this often. */
const FILES_MS = 30_000;

/** Returns a function that tells whether the files of these paths or patterns are other than they are now. */
export async function watchFiles(patterns: readonly string[]): Promise<() => Promise<boolean>> {
  const identify = async (): Promise<string> =>
    (await Promise.all((await listFiles(patterns)).map((file) => fileIdentityOf(file as string)))).join(" ");
  const first = await identify();
  return async () => (await identify().catch(() => first)) !== first;
}

/** `queue` runs the batches. */
export async function follow(
  follower: Follower,
  predictor: Predictor,
  queue: SerialQueue,
  send: (notice: Notice) => void,
  haveFilesChanged: () => Promise<boolean>,
): Promise<never> {
  let filesMs = performance.now();
  let lastFault: string | undefined;
  let reloadMs = -Infinity;
  for (;;) {
    if (performance.now() - filesMs > FILES_MS) {
      filesMs = performance.now();
      if (await haveFilesChanged()) send(REPLACE_ME);
    }
    const change = await follower.poll().catch(({ message }: Error) => ({ kind: "fault", message }) as const);
    if (change?.kind === "delta") {
      await queue.run(async () => {
        try {
          await follower.apply(change.delta);
          await predictor.refresh();
        } catch (error) {
          // A model that is between two states must answer nothing more. The next call starts another process.
          send({
            event: "note",
            message: `${change.delta.file.path} could not be applied: ${(error as Error).message}`,
          });
          process.exit(1);
        }
        await change.delta.close();
        send({ event: "updated", step: follower.publication!.step });
      });
      continue;
    }
    if (change?.kind === "base" && performance.now() - reloadMs > RELOAD_MS) {
      reloadMs = performance.now();
      send(REPLACE_ME);
    }
    const fault = change?.kind === "fault" ? change.message : undefined;
    if (fault && fault !== lastFault)
      send({
        event: "note",
        message: `${fault}. The model of step ${follower.publication?.step} goes on serving, until the run writes its next base`,
      });
    lastFault = fault;
    await sleep(POLL_MS);
  }
}
