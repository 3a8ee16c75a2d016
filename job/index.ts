export { anchored } from "./anchoring.js";
export {
  type Cluster,
  isAveraging,
  leastTrainersOf,
  needsAllTrainers,
  serverCount,
  slicesIn,
  splitsFiles,
} from "./cluster.js";
export { checkFormulas, holdsCode, withCodeOf } from "./code.js";
export { documentOf, type JobDocument, type Override, parseOverride } from "./document.js";
export type { ProcessInfo, Report, RunEvent } from "./events.js";
export { faultLine, listFaults, show, startsWith } from "./fault.js";
export { type Change, changesBetween, fingerprint } from "./identity.js";
export { loadJob, withCodeIn } from "./load.js";
export { blaming, checkedNetworkOf, networkOf, refuseFaults } from "./network.js";
export { withoutPaths } from "./paths.js";
export type { Profile, Stretch, Timeline } from "./profile.js";
export { withReading } from "./reading.js";
export { hasStalled, type Job, jobSchema } from "./schema.js";
export { type JobSnapshot, restoreJob } from "./snapshot.js";
export { checkSolver, LINEAR_LOSSES, settleSolver } from "./solver.js";
export { copyOfJob, givenSource, readJobSource } from "./source.js";
export { usesOf } from "./uses.js";
export { checked, validate } from "./validate.js";
