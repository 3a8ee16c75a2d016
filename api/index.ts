// What `import ... from "scull"` gives. Whatever is exported here must keep working.

export { BusyError, UsageError } from "./errors.js";
export { loadModel } from "./serving/loaded-model.js";
export type { GenerateOptions, LoadedModel, LoadOptions, ModelColumn, Prediction } from "./serving/types.js";
