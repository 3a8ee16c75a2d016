// Trains in this process alone. If its device is lost, it starts again from the last checkpoint.

import { loneContext } from "./context.js";
import { RepeatedFailures } from "./failures.js";
import type { TrainerProcess } from "./process.js";
import { Supervisor } from "./supervisor.js";
import { Trainer } from "./trainer.js";

export async function trainAlone(trainerProcess: TrainerProcess, stop?: AbortSignal): Promise<void> {
  const { request, document, events } = trainerProcess;
  const failures = new RepeatedFailures(events);
  const supervisor = new Supervisor(events, {
    restarts: request.out ? document.value.cluster.restarts : 0,
    out: request.out?.path,
    stop,
    onRecovery: (error, hasLostSteps) => hasLostSteps && failures.throwIfRepeated(error),
  });
  await supervisor.run(async () => {
    const replica = await trainerProcess.openReplica({
      generation: 0,
      rank: 0,
      trainers: 1,
      recoveries: supervisor.recoveries,
    });
    try {
      const trainer = await Trainer.create(replica, loneContext(replica, stop));
      await trainer.run().catch((error: Error) => Promise.reject(trainer.explain(error)));
    } finally {
      await replica.close();
    }
  });
}
