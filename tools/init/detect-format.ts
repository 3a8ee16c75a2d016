// Detects how a data file is to be read: its format and, for a table of text, whether it has a header.

import { stat } from "node:fs/promises";
import { z } from "zod";
import type { Pretrained } from "../../convert/index.js";
import {
  checkRereadable,
  countKeys,
  dataName,
  dataSchema,
  describe,
  encodingField,
  foldName,
  formatOfName,
  isUsuallyMissing,
  listFolder,
  numberIn,
  readBytes,
  readChunks,
  readLines,
  textIn,
} from "../../data/index.js";
import type { Chunk, Column, DataOptions, DecimalMark, RowPattern, Table } from "../../data/index.js";
import { UsageError } from "../../files/index.js";
import { createDocument, objectSource, type Override } from "../../job/index.js";
import { FEW_ROWS } from "./fields.js";
import { isDate } from "./text-patterns.js";

/** A job's `data`, which says how to read a file. */
export type FileOptions = DataOptions & {
  readonly header?: boolean;
  readonly encoding?: string;
  readonly decimal?: DecimalMark;
  readonly skip?: RowPattern[];
};

const FORMATS = "scull init reads CSV, TSV, Excel (.xlsx), JSON, JSON Lines, Parquet and LIBSVM";
const OTHER_FORMATS = /\.(?:xlsb?|ods|np[yz]|conllu?|gz|zip|zst|tar|bz2|xz|png|jpe?g|webp)$|-ubyte$/i;
const LIBSVM_LINE = /^[+-]?[\d.][\d.e+-]*(?:\s+qid:\S+)?\s+\d+:[\d.e+-]+(?:\s|$)/i;
/** More words than a column's name has. */
const SENTENCE = /^(?:\S+\s+){7}/;
/** A key that a smaller share of objects has may well be absent from the next file, which is then refused. */
const RARE_KEY = 0.1;

/** The first chunk that has rows. It stays valid after the file is closed. */
async function firstChunk(file: string, source: FileOptions, columns: readonly Column[] = []): Promise<Chunk> {
  for await (const chunk of readChunks(file, source, columns)) {
    if (chunk.rows.length > 0) return chunk;
    if (chunk.errors?.length) throw new UsageError(chunk.errors[0]);
  }
  throw new UsageError(`${file}: the file has no rows`);
}

/** A file's columns. In JSON they may include keys that its first object lacks. */
export async function readColumns(
  file: string,
  source: FileOptions,
  label?: string,
): Promise<{ table: Table; warnings: string[] }> {
  if (source.format !== "json" && source.format !== "jsonl")
    return { table: (await firstChunk(file, source)).table, warnings: [] };
  const { objects, keys } = await countKeys(file, source.encoding);
  const common = [...keys].flatMap(([key, count]) => (count >= RARE_KEY * objects || key === label ? key : []));
  const { table } = await firstChunk(file, source, common);
  const taken = new Set(table.names);
  const warnings = [...keys]
    .filter(([key]) => !taken.has(key))
    .map(([key, count]) => `Left out ${describe(key)}: it is in only ${count} of the ${objects} rows`);
  return { table, warnings };
}

/** A `label` that is a name in the first row shows that row to be a header. `pretrained` is the model that is to read the file. */
export async function detectFormat(
  file: string,
  label?: string,
  overrides: readonly Override[] = [],
  pretrained?: Pretrained,
): Promise<FileOptions> {
  checkRereadable([file]);
  const own = overrides.filter(({ path }) => path[0] === "data");
  const given = (key: string): unknown => own.findLast(({ path }) => path[1] === key)?.value;
  const format =
    given("format") ??
    (pretrained && (await formatFor(pretrained, file))) ??
    (await guessFormat(file, encodingField.catch(undefined).parse(given("encoding"))));
  const job = objectSource(file, { data: { format, train: file } });
  const source = createDocument(file, job, own, z.object({ data: dataSchema })).value.data as FileOptions;
  if (source.header !== undefined || !["csv", "tsv", "xlsx"].includes(source.format)) return source;
  return { ...source, header: hasHeader(await firstChunk(file, { ...source, header: true }), label) };
}

/** The formats that have no table of their own: a folder of photos, and plain text for a model that writes it. */
async function formatFor({ body, head }: Pretrained, file: string): Promise<"images" | "text" | undefined> {
  if ((await stat(file)).isDirectory()) return body.input.name === "image" ? "images" : undefined;
  return head.type === "nextToken" && /\.txt$/i.test(await dataName(file)) ? "text" : undefined;
}

async function guessFormat(file: string, encoding?: string): Promise<FileOptions["format"]> {
  if ((await stat(file)).isDirectory()) {
    if ((await listFolder(file, () => false)).files.some(({ path }) => formatOfName(path) === "parquet"))
      return "parquet";
    throw new UsageError(`${file}: expected a file, or a folder of .parquet files; ${FORMATS}`);
  }
  const name = await dataName(file);
  const named = formatOfName(name);
  if (named && named !== "json") return named;
  if (OTHER_FORMATS.test(name)) throw new UsageError(`${file}: ${FORMATS}, and by its name this is none of them`);
  // An array may be one line of any length.
  const start = await readStart(file, encoding);
  if (/^\[\s*\{/.test(start)) return "json";
  if (named === "json") return start.startsWith("[") ? "json" : "jsonl";
  for await (const block of readLines(file, encoding)) {
    const lines = block.map(({ text }) => text).filter((text) => !text.startsWith("#"));
    if (lines.length === 0) continue;
    if (lines[0].startsWith("{")) return "jsonl";
    return lines.some((line) => LIBSVM_LINE.test(line)) ? "libsvm" : "csv";
  }
  return "csv";
}

async function readStart(file: string, encoding?: string): Promise<string> {
  for await (const bytes of readBytes(file)) return new TextDecoder(encoding).decode(bytes).trimStart();
  return "";
}

/** A header is unlike the rows under it. Where nothing shows either way, the first row is taken for one. */
function hasHeader({ table, rows }: Chunk, label?: string): boolean {
  const { names = [] } = table;
  const isValue = (text: string): boolean =>
    !Number.isNaN(numberIn(text, ".")) || !Number.isNaN(numberIn(text, ",")) || isDate(text);
  if (label !== undefined && !isValue(label) && names.map(foldName).includes(foldName(label))) return true;

  const columns = names.map((name, at) => {
    const cells = rows.map((row) => textIn(row[at]) ?? "").filter((text) => !isUsuallyMissing(text));
    return { name, cells, holdsValues: cells.filter(isValue).length > 0.9 * cells.length };
  });
  const named = columns.filter(({ name }) => !isUsuallyMissing(name));
  if (named.some(({ name, holdsValues }) => holdsValues && !isValue(name))) return true;
  // Data frames number their columns, and tables of years name theirs so.
  const numbered = columns.filter(({ name }) => /^\d+$/.test(name));
  const isCounting = numbered.every(({ name }, at) => Number(name) === Number(numbered[0].name) + at);
  if (isCounting && numbered.length >= (numbered.some(({ name, cells }) => isUnlike(Number(name), cells)) ? 2 : 4))
    return true;
  return !named.some(({ name, cells }) => isValue(name) || SENTENCE.test(name) || cells.includes(name));
}

/** Whether a whole number would stand out among `cells`: they are words or fractions, or all lie to one side of it. */
function isUnlike(whole: number, cells: readonly string[]): boolean {
  const wholes = cells.filter((text) => /^-?\d+$/.test(text)).map(Number);
  const isOutside = wholes.every((number) => number < whole) || wholes.every((number) => number > whole);
  return cells.length >= FEW_ROWS && (wholes.length === 0 || isOutside);
}
