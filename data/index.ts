export { indicesIn } from "./cells/column-matching.js";
export { encodingFromJob, encodingWithoutData } from "./encoding-without-data.js";
export { BadRows } from "./bad-rows.js";
export { BatchBuffer, GatheringThreads } from "./batches.js";
export { ArrayCell, copyText, describe, itemsIn, numberIn, textIn } from "./cells/cell.js";
export type { Cell, NumberArray, Row } from "./cells/cell.js";
export { type Column, ColumnFinder } from "./cells/columns.js";
export { inferMarks, type NumberColumn, type NumberRows } from "./cells/decimal-marks.js";
export { readingsOf } from "./cells/dates.js";
export { parseLiteral } from "./cells/literals.js";
export { isAbsent, isUsuallyMissing, missingNumbers, missingWords, USUAL_MISSING } from "./cells/missing.js";
export type { DecimalMark } from "./cells/numerals.js";
export { tokenPatterns } from "./cells/tokens.js";
export { type Dataset, digestOf, type Order, type PickedRows } from "./datasets/dataset.js";
export { type SharedData, shareData, openSharedData } from "./datasets/shared.js";
export { readRows } from "./encode.js";
export { checkColumnMajor, toLittleEndian, columnMajorReader } from "./formats/arrays.js";
export { encodingField, isHoldOut, isStream, windowOf, MAX_BAD_ROWS } from "./formats/fields.js";
export { type Chunk, foldName, type Table } from "./formats/format.js";
export { isImageName } from "./formats/images.js";
export { type DataOptions, dataSchema, readChunks } from "./formats/index.js";
export { countKeys } from "./formats/json.js";
export { dataName, formatOfName, optionsForEvalFile } from "./formats/eval-files.js";
export { readNpyHeader } from "./formats/npy.js";
export type { RowPattern } from "./formats/skip.js";
export { cellOf, cellSize, textOf } from "./formats/values.js";
export { sourceColumnOf } from "./formats/windows.js";
export { CYCLES, DateRange } from "./inputs/date.js";
export { labelIndexOf } from "./inputs/class.js";
export { sidesOf } from "./inputs/image.js";
export {
  columnsOf,
  encodingSchema,
  inputSchema,
  mapReferencedFile,
  specOf,
  tokenNamesOf,
  typeOf,
  vocabularyOf,
} from "./inputs/index.js";
export type { Encoding, InputEncoding, InputOptions } from "./inputs/index.js";
export type { TokenNames } from "./inputs/input.js";
export { SHARED_SPACE } from "./inputs/key-spaces.js";
export {
  BOOLEAN_SPELLINGS,
  byColumn,
  type KeyEncoding,
  numberPatternOf,
  WHOLE_NUMBER,
  writeKey,
} from "./inputs/keys.js";
export { findLookalikes, type Label, LabelCounts, type Match } from "./inputs/labels.js";
export { Moments, variesByRounding } from "./inputs/moments.js";
export { subwordsLayoutOf, tokenizerFilesOf } from "./inputs/subwords.js";
export { ByteStream, readBytes } from "./io/bytes.js";
export { listFolder } from "./io/folders.js";
export { readLines } from "./io/lines.js";
export {
  checkExist,
  checkRereadable,
  type FileSet,
  listFiles,
  nameOf,
  MEMORY_ROWS_PREFIX,
  resolveFiles,
} from "./io/paths.js";
export { mapAhead } from "./io/prefetch.js";
export { joinsOfRecords, withoutReshaping } from "./joins.js";
export { limits } from "./limits.js";
export { loadData, type LoadedData } from "./load.js";
export { encodePrompts, type PromptFormat, promptFormatOf } from "./prompts.js";
export { type Detokenizer, tokenizerOf } from "./tokenizer/tokenizer.js";
export type { RowSelection } from "./read.js";
export { type ColumnUse, RecordEncoder } from "./records.js";
export {
  concatRows,
  inMultiplesOf,
  gatherInput,
  gatherRows,
  resized,
  rowOrder,
  sliceRows,
  splitByBytes,
} from "./rows.js";
export type { DataSpec, FileSpec, InputUses } from "./spec.js";
export type { Rows, Sequences, Values } from "./store.js";
export { openStream } from "./stream/index.js";
export {
  collectRows,
  type Segment,
  type SegmentRows,
  type Stream,
  type StreamState,
  streamStateSchema,
} from "./stream/segment.js";
export { readTokenizerFiles, TOKENIZER_FILE } from "./tokenizer/files.js";
