// What `import ... from "scull"` gives. Whatever is exported here must keep working.

export { defineCost, defineLayer, defineOptimizer } from "./definitions.js";
export type {
  CostDefinition,
  LayerContext,
  LayerDefinition,
  OptimizerDefinition,
  ReceptiveField,
} from "./definitions.js";
export { type Engine, type EngineOptions, type Network, openEngine } from "./engine.js";
export { BusyError, UsageError } from "./errors.js";
export { type CostOptions, defineJob, type Job, type LayerOptions, type OptimizerOptions } from "./job.js";
export { loadModel } from "./serving/loaded-model.js";
export type {
  GenerateOptions,
  HeadPrediction,
  PredictOptions,
  LoadedModel,
  LoadOptions,
  ModelColumn,
  ModelEvent,
  Prediction,
  StreamOptions,
} from "./serving/types.js";
export { train, type TrainEvent, type TrainOptions, type TrainResult } from "./train.js";
export type { MemoryData, MemoryRows } from "./memory-data.js";
