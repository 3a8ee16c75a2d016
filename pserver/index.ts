export { type MembershipChange, ParameterClient } from "./client/client.js";
export { fetchHeldState, type HeldState } from "./client/held-state.js";
export { ModelClient } from "./client/model-client.js";
export { PeerGroup } from "./client/peer-group.js";
export { type RankAssignment, type RankRequest, RendezvousClient } from "./client/rendezvous.js";
export type { ShardSave } from "./client/shard-save.js";
export { fetchStatus, type ServerStatus } from "./client/status.js";
export { asUsageError, isRecoverable } from "./errors.js";
export { type Connections, modeNames, modes } from "./modes.js";
export { rowsInPiece } from "./pieces.js";
export type { ServerPlan, StartingPoint } from "./plan.js";
export { MAX_SECONDS, MAX_TRAINERS } from "./server/limits.js";
export { serveMetrics } from "./server/metrics.js";
export { serve } from "./server/serve.js";
export { checkShardMetadata, denseTensorName, isShardFileName } from "./shard-files.js";
export { LocalTables, type Tables, type Usage, type View } from "./tables.js";
export { receiveObject, sendObject } from "./object-messages.js";
export {
  barrier,
  oneHotAction,
  type ProcessGroup,
  type RecoveryState,
  type StatePiece,
  type StepAction,
  strongestCounted,
  type TrainerUpdater,
  type Vector,
} from "./updater.js";
export { outerSchema, PLAIN_AVERAGING } from "./outer-optimizer.js";
export { BoosterUpdater } from "./updaters/booster.js";
export { LocalUpdater } from "./updaters/local.js";
export { createQuasiNewtonUpdater } from "./updaters/quasi-newton.js";
export { AsyncRemoteUpdater, RemoteUpdater, type Task } from "./updaters/remote.js";
export { wires } from "./wire.js";
