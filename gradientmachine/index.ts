export { ModelError } from "./errors.js";
export type { Batch, InputSpec } from "./feed.js";
export { compilePrediction, evaluate, type Scores } from "./inference.js";
export { GradientMachine, type TrainingStep } from "./machine.js";
export { modelShape, nameSchema, Network, type TensorSpec } from "./network.js";
