export { type Fence, replaceFile, unwritable } from "./atomic.js";
export { readBounded } from "./bounded.js";
export { replaceFolder } from "./atomic-folder.js";
export { UsageError } from "./errors.js";
export { byteCount, TensorFile, type TensorReader, type TensorSource, writeTensors } from "./safetensors.js";
export type { Dtype } from "./safetensors-header.js";
export { blameFile, hasCode, regularFileSize } from "./system-errors.js";
