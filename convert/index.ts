export { writeHuggingFaceFolder } from "./huggingface/export/write.js";
export type { Head } from "./huggingface/heads.js";
export { importHuggingFace } from "./huggingface/import.js";
export { mismatchesWith } from "./huggingface/mismatches.js";
export { modelOf, namesOf, type PretrainedModel } from "./huggingface/model.js";
export { type Architecture, architectureOf, type Pretrained, readPretrained } from "./huggingface/pretrained.js";
export { importWeights } from "./import-weights.js";
export { writeNpyFolder } from "./npy.js";
export { writeQuantizedModel } from "./quantize.js";
export { toXgboost } from "./xgboost/export.js";
export { importXgboost } from "./xgboost/import.js";

/** Loads protobufjs only when it is wanted. */
export const onnx = (): Promise<typeof import("./onnx/export.js")> => import("./onnx/export.js");
