export { BLOCK_SIZE, BlockVector, overlap, ParameterLayout, piecesOf } from "./blocks.js";
export type { PlacedParameter, Span } from "./blocks.js";
export { traceRule } from "./custom.js";
export { LossScale } from "./loss-scale.js";
export { DivergenceError, Optimizer, type Trainable } from "./optimizer.js";
export { Mirror } from "./mirror.js";
export { type OptimizerOptions, optimizerSchema } from "./options.js";
export { AVERAGES, ruleFor } from "./rules.js";
export { type Clock, rateAt, scheduleTime, TIME_ZERO } from "./schedules.js";
export { EXPONENTS, merge, type SparseGradient, squaresOf, totalOf } from "./tables/gradient.js";
export {
  bytesOf,
  hashingShape,
  isLazy,
  lazinessOf,
  MAX_ROW_SIZE,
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
export { distributionSchema, spread } from "./distributions.js";
export { prune } from "./pruning.js";
export { treatmentSchema, treatmentShape } from "./treatment.js";
export { Booster, type BoosterSetup } from "./linear/booster.js";
export type { Examples, Loss } from "./linear/problem.js";
export { marginOf, surveyLabels } from "./linear/survey.js";
export { History, type Operation, OPERATIONS, slotsOf } from "./quasi-newton/history.js";
export { Search, type SearchState, searchStateSchema } from "./quasi-newton/search.js";
export { isLinear, isQuasiNewton, isSolver, methodSchema, nameOfMethod, stepRuleOf } from "./solvers.js";
export type { LinearOptions, Method, QuasiNewtonOptions, Standing } from "./solvers.js";
export { broadcast, type Sharing, sumOverSlices, TERMS_IN_CALL } from "./slices.js";
