// Runs a whole cluster on this machine. When a process is lost it ends the rest, and starts a new generation from the last
// checkpoint.

import type { RunEvent } from "../../job/index.js";
import { type Observer, RepeatedFailures, UnsavedStopError } from "../../trainer/index.js";
import { type Launch, runGeneration } from "./generation.js";

export async function launch(plan: Launch, { report, signal }: Observer): Promise<void> {
  const { out } = plan.request;
  const { restarts } = plan.job.cluster;
  const failures = new RepeatedFailures();
  let state = "starting" as "starting" | "training" | "stopped" | "done";
  function relay(event: RunEvent): void {
    if (event.event === "start") state = "training";
    if (event.event === "done" || event.event === "stopped") state = event.event;
    failures.observe(event);
    report(event);
  }

  // A signal to any one child stops the whole run, as one to this process does.
  const signalled = new AbortController();
  const stop = AbortSignal.any(signal ? [signal, signalled.signal] : [signalled.signal]);
  const onSignalled = (words: string): void => signalled.abort(new Error(words));

  for (let recoveries = 0; ; recoveries++) {
    const casualty = await runGeneration(plan, recoveries, { report: relay, signal: stop, onSignalled });
    if (!casualty || state === "stopped" || state === "done") break;
    const { error, fault } = casualty;
    if (!out || fault === "usage") throw error;
    if (stop.aborted && state === "training") throw new UnsavedStopError(error);
    if (fault === "other" || restarts === 0) throw error;
    // A signal ends a child that has only just been started.
    if (stop.aborted) {
      report({ event: "stopped", out: out.path });
      break;
    }
    if (recoveries === restarts)
      throw new Error(`${error.message}, and the job has used its ${restarts} cluster.restarts`);
    // Nothing that a job does can freeze a process, so that is no sign of a fault in the job.
    const repeated = fault !== "freeze" && failures.add(error);
    if (repeated) throw repeated;
    state = "starting";
    report({ event: "recovery", cause: error.message });
  }
  // The run has saved, but whoever gave this command has not asked for a stop.
  if (state !== "done" && !signal?.aborted) signalled.signal.throwIfAborted();
}
