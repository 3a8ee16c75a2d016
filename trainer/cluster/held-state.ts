// Recovery from the step that the servers hold, rather than from a checkpoint.

import { fetchHeldState, type HeldState } from "../../pserver/index.js";
import type { Address } from "../../rpc/index.js";
import type { Replica } from "../process.js";
import { keepsAllOnServers } from "../recovery-state.js";
import { criterionOf } from "../validation.js";

/** For trainer 0 of a recovery: restores the step that the servers still hold, if that is later than its checkpoint's. */
export async function restoreHeldState(replica: Replica, servers: readonly Address[]): Promise<HeldState | undefined> {
  const { job, initial, machine, runId } = replica;
  if (!keepsAllOnServers(job) || initial.run !== runId) return undefined;
  const held = await fetchHeldState(servers, runId, job.cluster.lease);
  if (!held || held.position.step <= initial.position.step) return undefined;
  // A pass since the checkpoint may have been the best, and its weights were in trainer 0 alone.
  if (criterionOf(job) !== undefined && held.position.pass > initial.position.pass) return undefined;
  let offset = 0;
  for (const variable of machine.runningStatistics)
    machine.device.write(variable, held.statistics.subarray(offset, (offset += variable.size)));
  return { ...held, position: { ...held.position, plateaus: initial.position.plateaus } };
}
