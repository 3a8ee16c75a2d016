export { type Fence, replaceFile } from "./atomic.js";
export { readBounded } from "./bounded.js";
export { UsageError } from "./errors.js";
export { byteCount, TensorFile, type TensorSource, writeTensors } from "./safetensors.js";
export { blameFile, hasCode, regularFileSize } from "./system-errors.js";
