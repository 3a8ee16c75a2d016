export { mapAhead } from "./ahead.js";
export { encodingWithoutData } from "./assumed.js";
export { BadRows } from "./bad-rows.js";
export { BatchBuffer } from "./batches.js";
export {
  ArrayCell,
  type Cell,
  describe,
  detached,
  itemsIn,
  type NumberArray,
  numberIn,
  type Row,
  textIn,
} from "./cells.js";
export { type Column, ColumnFinder, placesAmong } from "./columns.js";
export { type Dataset, digestOf, type Order, type Picked } from "./dataset.js";
export { type NumberColumn, type NumberRows, settleMarks } from "./decimal-marks.js";
export { readBytes, readLines } from "./files.js";
export { ByteStream, checkColumnMajor, toLittleEndian, transposing } from "./formats/arrays.js";
export { listFolder } from "./formats/folders.js";
export { type Chunk, encodingField, foldName, MOST_BAD_ROWS, type Table } from "./formats/format.js";
export { type DataOptions, dataSchema, readChunks } from "./formats/index.js";
export { countKeys } from "./formats/jsonl.js";
export { dataName, optionsForLater } from "./formats/later-files.js";
export { fromHalves, readNpyHeader } from "./formats/npy.js";
export type { RowPattern } from "./formats/skip.js";
export { weightOf } from "./formats/values.js";
export { type Handover, handOver, takeOver } from "./handover.js";
export { labelIndexOf } from "./inputs/class.js";
export {
  columnsOf,
  type Encoding,
  encodingSchema,
  type InputEncoding,
  type InputOptions,
  inputSchema,
  typeOf,
} from "./inputs/index.js";
export { SHARED_SPACE } from "./inputs/key-spaces.js";
export { BOOLEAN_SPELLINGS, byColumn, type Keying, numberPatternOf, WHOLE_NUMBER, writeKey } from "./inputs/keys.js";
export { findLookalikes, type Label, type Match, Tally } from "./inputs/labels.js";
export { Moments, variesByRounding } from "./inputs/moments.js";
export { specOf, type Spelling, spellingOf } from "./inputs/specs.js";
export { limits } from "./limits.js";
export { parseLiteral } from "./literals.js";
export { loadData, type LoadedData } from "./load.js";
export { isAbsent, isUsuallyMissing, missingNumbers, missingWords, USUAL_MISSING } from "./missing.js";
export type { DecimalMark } from "./numerals.js";
export { checkExist, checkRereadable, type FileSet, listFiles, nameOf, resolveFiles } from "./paths.js";
export { encodePrompts } from "./prompts.js";
export { readRows, type Selection } from "./read.js";
export { type ColumnUse, RecordEncoder } from "./records.js";
export { joinRows, rowOrder, sliceRows } from "./rows.js";
export type { DataSpec, InputUses } from "./spec.js";
export type { Rows, Sequences, Values } from "./store.js";
export { tokenPatterns } from "./tokens.js";
