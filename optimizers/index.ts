export { BLOCK_SIZE, BlockVector, overlap, ParameterLayout, piecesOf } from "./blocks.js";
export type { ParameterShape, PlacedParameter, Span } from "./blocks.js";
export { LossScale } from "./loss-scale.js";
export { DivergenceError, Optimizer, type Trainable } from "./optimizer.js";
export { Mirror } from "./mirror.js";
export { type OptimizerOptions, optimizerSchema } from "./options.js";
export { AVERAGES, ruleFor } from "./rules.js";
export type { Clock } from "./schedules.js";
export { EXPONENTS, merge, type SparseGradient, squaresOf, totalOf } from "./tables/gradient.js";
export {
  hashingShape,
  lazinessOf,
  missedStepAt,
  optimizerOf,
  ownerOf,
  storesOf,
  tableShapeSchema,
  widthOf,
} from "./tables/shape.js";
export type { Lookup, MissedStep, ShardNumber, StoreShape, TableShape } from "./tables/shape.js";
export type { Found, Store } from "./tables/store.js";
export { SparseTable, type TableSettings } from "./tables/table.js";
export { distributionSchema, prune, spread, treatmentSchema, treatmentShape } from "./treatment.js";
