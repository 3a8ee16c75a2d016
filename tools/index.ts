export { checkJobGradients } from "./checkgrad.js";
export { compareRuns, type RunSummary } from "./compare.js";
export { describeJob, type Description } from "./describe.js";
export { checkDevice } from "./doctor.js";
export { taskNames } from "./init/fine-tuning/task.js";
export { createJobTemplate } from "./init/write.js";
