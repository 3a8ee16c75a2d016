export { type Entries, KeyBatch, NO_OVERFLOW, type Overflow, readWords, type Rows, type Scoring } from "./backend.js";
export {
  BUCKET_SIZE,
  type Buckets,
  bucketsFor,
  DistinctKeys,
  longsOf,
  NONE,
  pick,
  placeOf,
  SLOT_BYTES,
  wordsOf,
} from "./keys.js";
export { allocateRows, DeviceTable, MAX_CAPACITY } from "./table.js";
export { Grouper, type KeyGroups } from "./webgpu/grouping.js";
