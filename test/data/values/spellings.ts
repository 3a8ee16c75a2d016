// One table of values, written in any format and with any of the spellings that people and programs give a value.
import { gzipSync } from "node:zlib";
import fc from "fast-check";
import { writeXlsx } from "hucre/xlsx";
import { parquetWriteBuffer } from "hyparquet-writer";
import Papa from "papaparse";

export type Value = number | boolean | string | string[] | null;
export type Row = Record<string, Value>;
/** A decimal mark and what groups thousands. A table has one in all its files, as its model expects. */
export type Marks = readonly [decimal: string, thousands: string];

export const FORMATS = ["csv", "tsv", "xlsx", "json", "jsonl", "parquet"] as const;

export const marks: fc.Arbitrary<Marks> = fc.constantFrom<Marks>(
  [".", ""],
  [".", ","],
  [".", "'"],
  [",", ""],
  [",", "."],
  [",", "\u00a0"],
);

const LISTS = {
  json: (items: string[]) => JSON.stringify(items),
  python: (items: string[]) => `[${items.map((item) => `'${item}'`).join(", ")}]`,
  numpy: (items: string[]) => `[${items.map((item) => `'${item}'`).join(" ")}]`,
  spaces: (items: string[]) => items.join(" "),
};

export const spellingIn = (format: (typeof FORMATS)[number]) =>
  fc.record({
    format: fc.constant(format),
    /** Whether a format that has types holds text all the same. */
    isText: fc.boolean(),
    missing: fc.constantFrom("", "NA", "N/A", "NaN", "None", "null", "#N/A", "\\N"),
    truths: fc.constantFrom(["false", "true"], ["False", "True"], ["FALSE", "TRUE"], ["0", "1"]),
    list: fc.constantFrom(...(Object.keys(LISTS) as (keyof typeof LISTS)[])),
    delimiter: fc.constantFrom(",", ";", "|"),
    quotes: fc.boolean(),
    newline: fc.constantFrom("\n", "\r\n"),
    hasByteOrderMark: fc.boolean(),
    isGzipped: fc.boolean(),
    /** By how many places the columns are rotated. */
    rotation: fc.nat(7),
  });

export const spelling = fc.constantFrom(...FORMATS).chain(spellingIn);
export type Spelling = typeof spelling extends fc.Arbitrary<infer T> ? T : never;

export function asText(value: Value, { missing, truths, list }: Spelling, [decimal, thousands]: Marks): string {
  if (value === null) return missing;
  if (typeof value === "boolean") return truths[Number(value)];
  if (Array.isArray(value)) return LISTS[list](value);
  if (typeof value === "string") return value;
  const [whole, fraction] = String(value).split(".");
  return whole.replace(/\B(?=(\d{3})+$)/g, thousands) + (fraction ? decimal + fraction : "");
}

/** The rows as a file of that spelling holds them. */
export function spelt(rows: Row[], how: Spelling, numerals: Marks): Row[] {
  const isText = how.isText || how.format === "csv" || how.format === "tsv";
  const hasLists = how.format === "json" || how.format === "jsonl";
  const names = Object.keys(rows[0]);
  const order = names.map((_, i) => names[(i + how.rotation) % names.length]);
  const cellOf = (value: Value) =>
    isText || (Array.isArray(value) && !hasLists) ? asText(value, how, numerals) : value;
  return rows.map((row) => Object.fromEntries(order.map((name) => [name, cellOf(row[name])])));
}

const PARQUET_TYPES = { number: "DOUBLE", boolean: "BOOLEAN", string: "STRING" } as const;

/** A file's extension and bytes. */
export async function fileOf(table: Row[], how: Spelling, numerals: Marks): Promise<[string, Uint8Array]> {
  const { format, delimiter, quotes, newline } = how;
  const rows = spelt(table, how, numerals);
  const names = Object.keys(rows[0]);
  if (format === "parquet") {
    const columnData = names.map((name) => {
      const data = rows.map((row) => row[name]);
      return { name, data, type: PARQUET_TYPES[typeof (data.find((cell) => cell !== null) ?? "") as "string"] };
    });
    return [format, new Uint8Array(parquetWriteBuffer({ columnData }))];
  }
  if (format === "xlsx")
    return [format, await writeXlsx({ sheets: [{ name: "Sheet1", rows: [names, ...rows.map(Object.values)] }] })];

  const texts = {
    csv: () => Papa.unparse(rows, { delimiter, quotes, newline }),
    tsv: () => Papa.unparse(rows, { delimiter: "\t", newline }),
    json: () => JSON.stringify(rows, null, quotes ? 2 : 0),
    jsonl: () => rows.map((row) => JSON.stringify(row)).join(newline),
  };
  const bytes = Buffer.from((how.hasByteOrderMark ? "\uFEFF" : "") + texts[format]() + newline);
  return how.isGzipped ? [`${format}.gz`, gzipSync(bytes)] : [format, bytes];
}
