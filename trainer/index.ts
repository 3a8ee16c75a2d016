export { trainInCluster } from "./cluster/run.js";
export { Engine } from "./engine/engine.js";
export { RepeatedFailures, UnsavedStopError } from "./failures.js";
export { slotsIn, stateVectorsIn } from "./model-state.js";
export { assignSlices, sliceCapacity, stepRowsOf } from "./pass-plan.js";
export { type Preparation, Preparer } from "./preparation.js";
export { TrainerProcess } from "./process.js";
export {
  isClusterMember,
  type LauncherContext,
  resumeIfSupervised,
  type RunRequest,
  type TrainerRequest,
} from "./request.js";
export { trainAlone } from "./run.js";
export { isSplit } from "./split.js";
export { adviceToFitCpu, fitsCpu, type PlannedJob, planStep, type StepPlan } from "./step-plan.js";
export { Supervisor } from "./supervisor.js";

/** Loads etcd's client only when it is wanted. */
export const etcd = (): Promise<typeof import("./cluster/etcd/servers.js")> => import("./cluster/etcd/servers.js");
