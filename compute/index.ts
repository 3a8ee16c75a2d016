export { type Adapter, chooseAdapters, defaultAdapters, describeAdapters, surveyAdapters } from "./adapters.js";
export { ceilDiv, gcd, product, range, roundUp } from "./arithmetic.js";
export { errorAgainstJudge, TOLERANCE } from "./comparison.js";
export { availableCores } from "./cores.js";
export {
  type Device,
  type DeviceChoice,
  deviceChoices,
  DeviceLostError,
  GRID_WIDTH,
  type HostArray,
  type HostDevice,
  joinArrays,
  type Program,
  type RawShader,
  type RowCopy,
  type ShaderDevice,
} from "./device.js";
export { gradients } from "./graph/autodiff.js";
export { callOf } from "./graph/calls.js";
export { convolve, convolveTransposed, type Pair, patches, type Sweep } from "./graph/convolution.js";
export { digestOf } from "./graph/digest.js";
export * from "./graph/elementwise.js";
export { applyFormula, type Formula, traceFormula } from "./graph/formula.js";
export * from "./graph/functions.js";
export { keepsRowsApart } from "./graph/independence.js";
export { gather, groupIds, type Grouping } from "./graph/lookup.js";
export { LoopError, recur } from "./graph/loop.js";
export { LOWEST } from "./graph/operations.js";
export * from "./graph/primitives.js";
export { cutIntoRuns, emptySparseMatrix, type SparseMatrix, sparseProduct } from "./graph/sparse.js";
export { assign, type Assignment, dependencyOrder, labelled, type Shape, Tensor, Variable } from "./graph/tensor.js";
export * from "./graph/views.js";
export { judge } from "./reference.js";
export type { Precision } from "./lowering/kernel.js";
export { checkFitsHost, mebibytes, OutOfMemoryError } from "./lowering/memory.js";
export type { KernelTiming } from "./lowering/summary.js";
export { openDevice } from "./open.js";
export { measurePeak, type Peak } from "./peak.js";
export { HASH_WGSL, hashWords, Random, randomKey } from "./random.js";
export { floatLiteral } from "./webgpu/literal.js";
export type { Operation } from "./graph/operations.js";
export type { View } from "./graph/tensor.js";
