// What the package exports as `scull/collective`.

export { Communicator, createUniqueId } from "./communicator.js";
export type { CommunicatorOptions, OutOptions, ReduceOptions, RootOptions } from "./communicator.js";
export type { TypeOptions, UniqueIdOptions } from "./communicator.js";
export type { ElementType, Reduction } from "./elements.js";
export type { Data, DeviceTensor } from "./operands.js";
export { CollectiveError } from "./watch.js";
