export { checkJob } from "./checkgrad.js";
export { compareRuns, type RunSummary } from "./compare.js";
export { describeJob, type Description } from "./describe.js";
export { examine } from "./doctor.js";
export { draftJob } from "./init/write.js";
