// What the package exports as `scull/collective`.

export {
  Communicator,
  type CommunicatorOptions,
  createUniqueId,
  type OutOptions,
  type ReduceOptions,
  type RootOptions,
  type TypeOptions,
  type UniqueIdOptions,
} from "./communicator.js";
export type { ElementType, Reduction } from "./elements.js";
export type { Data, DeviceTensor } from "./operands.js";
export { CollectiveError } from "./failure-detector.js";
