export { type Axes, axesOf, type Segment } from "./axes.js";
export { evaluatorOf, type RankedRow } from "./evaluators/index.js";
export {
  type Batch,
  type Constraint,
  hasTypes,
  type InputSpec,
  isSequence,
  keyAt,
  keysInRow,
  cutTokensName,
  NO_ID,
  lengthsIn,
  longestIn,
  packSequences,
  paddedLength,
  type Sequences,
  type SlicePosition,
} from "./batch.js";
export { checkGradients, type GradientCheck } from "./checkgrad.js";
export { labelOf } from "./costs/index.js";
export type { CostCode } from "./costs/custom.js";
export { Decoder } from "./decoder.js";
export { BlockSchemaError, ModelError } from "./errors.js";
export type { Graph, TableSpec, TensorSpec } from "./graph.js";
export type { LayerCode } from "./layers/custom.js";
export { nameSchema } from "./layers/layer.js";
export { eachAxis, pair } from "./layers/common.js";
export { bytesOfTensors, checkFits, createMachineIfFits } from "./footprint.js";
export { Feed } from "./feed.js";
export { type InputKinds, modelShape } from "./model-options.js";
export { type Adapter, adapterTensorsOf, isAdapterTensor } from "./lora.js";
export { byStep, channelsFirstOrder, flattenRows, perRow, rowShapeOf } from "./rows.js";
export type { Ids, Positions, Value } from "./rows.js";
export { type ForwardStep, GradientMachine } from "./machine.js";
export { type InputReaders, readersOf } from "./input-uses.js";
export { Network } from "./network.js";
export { formatLayerShape, type LayerOutline, outlineOf } from "./outline.js";
export { type HeadOutput, lastTokenPredictor, type RowOutput, predictor } from "./prediction.js";
export type { Objective } from "./objective.js";
export type { Retrieval } from "./retrieval.js";
export { inOwnUnits, type Scaling, scalingOf } from "./scaling.js";
export { scoredIds, rowValuesOf } from "./scored-tokens.js";
export { applyTransform, countBelow, type Transform, undoTransform } from "./transform.js";
export { type Decisions, type Observation, Scorer, type Scores, type ScoringContext } from "./scoring.js";
export { generate, type GenerationOptions, generationSchema, type Hypothesis, type StepListener } from "./search.js";
export { type StatisticsFitter, statisticsFitter } from "./statistics.js";
export { Subnetwork, subnetworkSchema } from "./subnetwork.js";
export { compileTraining, type TrainingStep } from "./training-step.js";
export { isWithin } from "./wiring.js";
export { MAX_PREPARED, type UnknownCounts } from "./distinct-ids.js";
export { MIN_THREADED_IDS, NumberingThread } from "./numbering-thread.js";
