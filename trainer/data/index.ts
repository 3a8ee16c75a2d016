// The data layer: formats turn files into rows of cells, and input types turn cells into numbers.

export { BadRows } from "./bad-rows.js";
export { digestOf, type Dataset, type Picked } from "./dataset.js";
export { dataSchema } from "./formats/index.js";
export { handOver, takeOver, type Handover } from "./handover.js";
export { columnsOf, encodingSchema, inputSchema } from "./inputs/index.js";
export type { Encoding, InputEncoding, InputOptions } from "./inputs/index.js";
export { labelIndexOf } from "./inputs/class.js";
export { byColumn, type Keying, numberPatternOf, WHOLE_NUMBER, writeKey } from "./inputs/keys.js";
export { placesAmong } from "./columns.js";
export { limits } from "./limits.js";
export { specOf, type Spelling, spellingOf } from "./inputs/specs.js";
export { encodingWithoutData } from "./assumed.js";
export { loadData, type LoadedData } from "./load.js";
export { nameOf, resolveFiles, type FileSet } from "./paths.js";
export { encodePrompts } from "./prompts.js";
export { type ColumnUse, RecordEncoder } from "./records.js";
export { readRows, type Selection } from "./read.js";
export type { DataSpec, InputUses } from "./spec.js";
export { arrayLike, chooseSequences, chooseValues, joinRows, rowOrder, sliceRows } from "./rows.js";
export type { Rows, Sequences, Values } from "./store.js";
export { tokenPatterns } from "./tokens.js";
