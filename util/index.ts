export { ArrayPool } from "./array-pool.js";
export {
  Deferred,
  FailureSignal,
  inBackground,
  poll,
  SerialQueue,
  undoOnFailure,
  waitForPeers,
  type WaitOptions,
  withTimeout,
} from "./async.js";
export { bf16ToNumber, numberToBf16 } from "./bfloat16.js";
export { countingSort, type SortedPositions } from "./counting-sort.js";
export { fromF16, type HalfCodec, loadF16Codec } from "./float16.js";
export {
  formatBytes,
  formatCount,
  formatList,
  formatPercent,
  formatRanks,
  formatShape,
  plural,
  typeName,
} from "./format.js";
export { copyItem, gatherByIndex, scatterByIndex } from "./gather.js";
export { isMapping } from "./mapping.js";
export { allFinite, asBytes, asFloats, asWords, copyInto, isShared, joinArrays, sharedArray } from "./memory.js";
export { appendTo } from "./multimap.js";
export { nearest, suggestion } from "./nearest.js";
export { type Phase, Phases, type PhaseTimes, timesOf } from "./phases.js";
export { addInto, fromBf16, runVectorTask, toBf16, toBf16WithFeedback, type VectorTask } from "./simd.js";
export { evenShare, overlap, piecesOf, type Span, subarrayOf } from "./spans.js";
export { collectGarbage, withV8Flag } from "./v8.js";
export { type CallMessage, notify, PendingCalls, serveCalls, WorkerClient } from "./worker-client.js";
