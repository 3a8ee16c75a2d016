export {
  type Entries,
  KeyBatch,
  NO_OVERFLOW,
  type Overflow,
  readWords,
  type RowStorage,
  type Scoring,
} from "./backend.js";
export type { CpuKeyIndex } from "./cpu/key-index.js";
export type { CpuRows } from "./cpu/rows.js";
export * from "./keys.js";
export { allocateRows, DeviceTable, MAX_CAPACITY } from "./table.js";
export { createKeyGroups, Grouper, type KeyGroups } from "./webgpu/grouping.js";
