// Marks a run's report as stopped or failed. Trainer 0 cannot tell a failure from the start of a recovery, and may not
// live to see either, so the process that ran the job does this.

import { assertUnlocked, RunFolder } from "../checkpoint/index.js";
import type { RunEvents } from "../job/index.js";
import { drawPage, readSnapshot, type ReportSnapshot } from "../report/index.js";

/** Returns the function to call when the run is over. */
export function watchReport(events: RunEvents): (failure?: Error) => Promise<void> {
  let path: string | undefined;
  let isStopped = false;
  events.subscribe((event) => {
    if (event.event === "start") path = event.out;
    isStopped ||= event.event === "stopped";
  });
  return async (failure) => {
    if (!path || !(failure || isStopped)) return;
    // Another trainer may have the folder by now, and the run's own error matters more than any of these.
    await mark(
      new RunFolder(path),
      failure ? { state: "failed", failure: failure.message } : { state: "stopped" },
    ).catch(() => {});
  };
}

async function mark(folder: RunFolder, ending: Pick<ReportSnapshot, "state" | "failure">): Promise<void> {
  await assertUnlocked(folder.path);
  const snapshot = await readSnapshot(folder.reportFile);
  if (snapshot?.state === "training") await folder.saveReport(drawPage({ ...snapshot, ...ending }));
}
