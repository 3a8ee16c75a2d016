export { type ReusePolicy, RunFolder } from "./folder.js";
export { frozenIdOf } from "./frozen.js";
export { KeyTexts, keyTextsPath, readSavedKeyTexts, withKeyTexts } from "./key-texts.js";
export { assertUnlocked, type FolderLock, type LockHolder } from "./lock.js";
export { isRunDone, readResults } from "./metrics.js";
export { Delta, deltaPath, lastSequenceAfter, type ModelShapes, nextDeltaPath } from "./published/delta.js";
export { type ModelOptions, readChain } from "./published/open.js";
export * from "./quantized.js";
export { redactErrors } from "./redaction.js";
export { adaptInitialState } from "./restore/adapt.js";
export { initFrom } from "./restore/init.js";
export { checkDigest, resumeFrom } from "./restore/resume.js";
export type { WarmStart } from "./restore/warm-start.js";
export { FRESH_STATE, type InitialState } from "./restore/initial-state.js";
export {
  type BestPass,
  type ModelTensors,
  type Publication,
  metadataEntry,
  isKeyTexts,
  MAX_EAGER_BYTES,
  type RunMetadata,
  type Position,
  readMetadata,
  type SavedFile,
} from "./saved.js";
export { writeServerList, readServerList } from "./servers.js";
export type { ShardManifest } from "./shards.js";
export { concatChunks, currentBuffers, currentState, initialPieces, initialValues, loadTensors } from "./state.js";
export {
  rowNumberKeys,
  loadTable,
  countRows,
  attachLocalTables,
  changedTensors,
  shardedStoresOf,
  tableTensors,
} from "./tables.js";
export { type Conversion, type StoredPart, storedParts, toStored } from "./weights/conversion.js";
export {
  CONFIG_FILE,
  GENERATION_FILE,
  MODULES_FILE,
  PROCESSOR_FILE,
  WEIGHTS_FILE,
  parseSettings,
  readSettings,
  readSettingsFiles,
} from "./weights/huggingface.js";
export { storedTensor } from "./weights/floats.js";
export { NameMap } from "./weights/name-map.js";
export { adapterMatrices, mergedTensor } from "./weights/merged.js";
export { computedTensor, type LazyTensor, lazyTensor, readChunks, readValues } from "./weights/state-dict.js";
export { tensorSpecs } from "./weights/match.js";
export { listHuggingFaceTensors, openWeights } from "./weights/open.js";
export { expectedShape, isHashed, tensorName } from "./weights/specs.js";
