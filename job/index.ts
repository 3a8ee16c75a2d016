export {
  type Cluster,
  minTrainersOf,
  needsAllTrainers,
  serverCount,
  slicesIn,
  splitsFiles,
} from "./cluster.js";
export { checkFormulas, holdsCode, withCodeOf } from "./code.js";
export { documentOf, type JobDocument } from "./document.js";
export { type ProcessInfo, type RunEvent, RunEvents, type TrainEvent } from "./events.js";
export { faultLine, listFaults, show, startsWith } from "./fault.js";
export { type Change, changesBetween, differences, fingerprint } from "./identity.js";
export { inputColumns, usesOf } from "./inputs.js";
export { type JobSnapshot, loadJob, restoreJob, withCodeIn } from "./load.js";
export { blaming, checkedNetworkOf, networkOf, refuseFaults } from "./network.js";
export { anchored, type Override, parseOverride } from "./overrides.js";
export type { Profile, TimeSpan, Timeline } from "./profile.js";
export { withoutPaths, withReading } from "./saved-job.js";
export { hasStalled, type Job, jobSchema } from "./schema.js";
export { checkSolver, LINEAR_LOSSES, settleSolver } from "./solver.js";
export { copyOfJob, givenSource, readJobSource } from "./source.js";
export { checked, validate } from "./validate.js";
