export { type Fence, replaceFile, replaceFolder } from "./atomic.js";
export { UsageError } from "./errors.js";
export { describeExcess, type JsonLimits, exceededLimit } from "./json-size.js";
export { refuseOnnx } from "./onnx-signature.js";
export { readBounded, readRange, regularFileSize } from "./read.js";
export { copyTensors, TensorFile, type TensorReader, type TensorSource, writeTensors } from "./safetensors.js";
export { byteCount, type Dtype } from "./safetensors-header.js";
export { rethrowWithPath, hasCode, asDiskError } from "./system-errors.js";
export { isUrl, NOT_A_URL, refuseUrl } from "./urls.js";
