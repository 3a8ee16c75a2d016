// Trainer 0 cannot tell a failure from the start of a recovery, and may not live to see either. So whoever ran the
// job has the last word on its report.

import { assertUnlocked, RunFolder } from "../checkpoint/index.js";
import type { RunEvent } from "../job/index.js";
import { drawPage, readSnapshot, type Snapshot } from "../report/index.js";
import type { Observer, RunRequest } from "../trainer/index.js";

type Run = (request: RunRequest, observer: Observer) => Promise<void>;

/** A supervised trainer's end is not its job's, so it leaves the report to those who go on. */
export function endingReport(run: Run): Run {
  return async (request, observer) => {
    let path: string | undefined;
    let ending: Pick<Snapshot, "state" | "failure"> | undefined;
    const report = (event: RunEvent): void => {
      if (event.event === "start") path = event.out;
      if (event.event === "stopped") ending = { state: "stopped" };
      observer.report(event);
    };
    try {
      await run(request, { ...observer, report });
    } catch (error) {
      ending = { state: "failed", failure: (error as Error).message };
      throw error;
    } finally {
      // Another trainer may have the folder by now, and the run's own error matters more than any of these.
      if (path && ending && !request.isSupervised) await end(new RunFolder(path), ending).catch(() => {});
    }
  };
}

async function end(folder: RunFolder, ending: Pick<Snapshot, "state" | "failure">): Promise<void> {
  await assertUnlocked(folder.path);
  const snapshot = await readSnapshot(folder.reportFile);
  if (snapshot?.state === "training") await folder.saveReport(drawPage({ ...snapshot, ...ending }));
}
