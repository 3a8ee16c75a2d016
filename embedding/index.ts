export { type Entries, KeyBatch, NO_OVERFLOW, type Overflow, readWords, type Rows, type Scoring } from "./backend.js";
export * from "./keys.js";
export { allocateRows, DeviceTable, MAX_CAPACITY } from "./table.js";
export { createGrouper, type Grouper, type KeyGroups } from "./webgpu/grouping.js";
