export {
  Deferred,
  FailureSignal,
  inBackground,
  poll,
  SerialQueue,
  waitForPeers,
  type WaitOptions,
  withTimeout,
} from "./async.js";
export { fromF16, type HalfCodec, loadF16Codec } from "./float16.js";
export { formatBytes, formatCount, formatList, formatRanks, plural } from "./format.js";
export { isMapping } from "./mapping.js";
export { ArrayPool, asBytes, asWords, copyInto, isShared } from "./memory.js";
export { nearest, suggestion } from "./nearest.js";
export { type Phase, Phases, type PhaseTimes, timesOf } from "./phases.js";
export { collectGarbage, withV8Flag } from "./v8.js";
export { type CallMessage, notify, PendingCalls, serveCalls, WorkerClient } from "./worker-client.js";
