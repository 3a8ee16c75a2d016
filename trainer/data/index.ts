// The data layer: formats turn files into rows of cells, and input types turn cells into numbers.

export { dataSchema, type DataOptions } from "./formats/index.js";
export { encodingSchema, inputSchema } from "./inputs/index.js";
export type { Encoding, InputEncoding, InputOptions } from "./inputs/index.js";
export type { Bound, Bounds } from "./inputs/input.js";
export { specOf, type Spelling, spellingOf } from "./inputs/specs.js";
export { loadData, type LoadedData } from "./load.js";
export { readRows, type DataSpec } from "./read.js";
export type { Rows, Sequences, Values } from "./store.js";
