export { examine } from "./doctor.js";
export { UsageError } from "./errors.js";
export type { RunEvent } from "./events.js";
export { type Override, parseOverride } from "./job/document.js";
export { type DataFiles, Model, type Prediction } from "./model.js";
export type { RunRequest } from "./preparation.js";
export { replaceFile } from "./run/atomic.js";
export { runJob } from "./run-job.js";
export { blameFile } from "./system-errors.js";
