export { type ReusePolicy, RunFolder } from "./folder.js";
export { KeyTexts, keyTextsPath, readSavedKeyTexts, withKeyTexts } from "./key-texts.js";
export { assertUnlocked, type FolderLock, type LockHolder } from "./lock.js";
export { isRunDone, readResults } from "./metrics.js";
export { redactErrors } from "./redaction.js";
export { adaptInitialState } from "./restore/adapt.js";
export type { WarmStart } from "./restore/warm-start.js";
export { checkDigest, FRESH_STATE, initFrom, type InitialState, resumeFrom } from "./restore/initial-state.js";
export {
  type BestPass,
  type RunMetadata,
  type SavedKind,
  type Position,
  readMetadata,
  type SavedFile,
  tensorName,
} from "./saved.js";
export { writeServerList, readServerList } from "./servers.js";
export type { ShardManifest } from "./shards.js";
export { allFinite, currentState, initialPieces, concatChunks, loadTensors, initialValues } from "./state.js";
export {
  rowNumberKeys,
  isHashed,
  loadTable,
  countRows,
  serveTables,
  expectedShape,
  shardedStoresOf,
  tableTensors,
} from "./tables.js";
export { tensorSpecs } from "./weights/match.js";
export { openWeights } from "./weights/open.js";
export { describeShape } from "./weights/state-dict.js";
