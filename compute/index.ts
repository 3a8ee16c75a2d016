export { type Adapter, chooseAdapters, describeAdapters, listAdapters } from "./adapters.js";
export { ceilDiv, product, range, roundUp } from "./arithmetic.js";
export { errorAgainstJudge, TOLERANCE } from "./comparison.js";
export { type DeviceChoice, deviceChoices, DeviceLostError, GRID_WIDTH, joinArrays } from "./device.js";
export type { Device, HostArray, HostDevice, Program, RawShader, ShaderDevice } from "./device.js";
export { gradients } from "./graph/autodiff.js";
export { convolve, convolveTransposed, type Pair, patches, type Sweep } from "./graph/convolution.js";
export * from "./graph/elementwise.js";
export * from "./graph/functions.js";
export { gather, groupIds, type Grouping } from "./graph/lookup.js";
export { LoopError, recur } from "./graph/loop.js";
export { LOWEST } from "./graph/operations.js";
export * from "./graph/primitives.js";
export { cutIntoRuns, emptySparseMatrix, type SparseMatrix, sparseProduct } from "./graph/sparse.js";
export {
  assign,
  type Assignment,
  dependencyOrder,
  labelled,
  type Shape,
  type Tensor,
  Variable,
} from "./graph/tensor.js";
export * from "./graph/views.js";
export { judge } from "./judge.js";
export type { Precision } from "./lowering/kernel.js";
export { mebibytes, OutOfMemoryError } from "./lowering/memory.js";
export type { KernelTiming } from "./lowering/summary.js";
export { openDevice } from "./open.js";
export { HASH_WGSL, hashWords, Random, randomKey } from "./random.js";
export { floatLiteral } from "./webgpu/literal.js";
