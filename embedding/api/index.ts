// `scull/embedding`. Whatever is exported here must keep working.

export { HashTable } from "./hash-table.js";
export type { Entries, EntryFilter, Found, HashTableOptions, LoadOptions, Overflow } from "./types.js";
