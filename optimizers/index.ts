export { BLOCK_SIZE, BlockVector, overlap, ParameterLayout, piecesOf } from "./blocks.js";
export type { ParameterShape, PlacedParameter, Span } from "./blocks.js";
export { LossScale } from "./loss-scale.js";
export { DivergenceError, Optimizer, type Trainable } from "./optimizer.js";
export { type OptimizerOptions, optimizerSchema } from "./options.js";
export { AVERAGES, ruleFor } from "./rules.js";
export type { Clock } from "./schedules.js";
export { prune, treatmentSchema, treatmentShape } from "./treatment.js";
