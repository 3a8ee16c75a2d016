export { ModelError } from "./errors.js";
export { type Batch, type Constraint, type InputSpec, longestIn, type Sequences } from "./batch.js";
export { evaluate, predictor, type Scores } from "./inference.js";
export { GradientMachine, type TrainingStep } from "./machine.js";
export { modelShape, nameSchema, Network, type TensorSpec } from "./network.js";
