// One Excel workbook, whose sheets are read whole. Only a job that reads one loads this file and its libraries.

import { stat } from "node:fs/promises";
import { type CellValue, readXlsx, streamXlsxRows } from "hucre/xlsx";
import type { Entry } from "yauzl";
import { rethrowWithPath, UsageError } from "../../files/index.js";
import { readBytes } from "../io/bytes.js";
import { verifyArchive } from "../io/zip.js";
import { limits } from "../limits.js";
import { SheetExtents } from "./xlsx-extent.js";

export type SheetValue = string | number | boolean | null;

/** The rows that are not empty, each up to its last value, and their numbers from 1. */
export interface Sheet {
  rows: SheetValue[][];
  lines: number[];
}

type RowStream = ReturnType<typeof streamXlsxRows>;
type RowSource = (sheet: number) => RowStream;

/** Starts both an .xls file and an encrypted workbook. */
const COMPOUND_FILE_MAGIC = "d0cf11e0";

/** `sheet` is a name or a number from 0. Without it, only one sheet may have rows. */
export async function readSheet(path: string, sheet?: string | number): Promise<Sheet> {
  const bytes = await readWhole(path);
  if (bytes.toString("hex", 0, 4) === COMPOUND_FILE_MAGIC) {
    throw new UsageError(`${path}: the workbook is encrypted, or in the old .xls format; save it as a plain .xlsx`);
  }
  try {
    const extents = new SheetExtents();
    await verifyArchive(bytes, checkSizes, (part) => extents.readerOf(part));
    const rowsIn: RowSource = (index) => {
      if (extents.cellsIn(index) > limits.sheetCells) throw tooLarge(path);
      return streamXlsxRows(bytes, { sheet: index });
    };
    const names = await sheetNames(bytes);
    const index = sheet === undefined ? await findOnlySheet(path, rowsIn, names) : findSheet(path, sheet, names);
    return await collectRows(path, rowsIn(index));
  } catch (cause) {
    if (cause instanceof UsageError) throw cause;
    throw new UsageError(`${path}: cannot be read as an .xlsx workbook: ${(cause as Error).message}`, { cause });
  }
}

async function readWhole(path: string): Promise<Buffer> {
  const check = (bytes: number): void => {
    if (bytes > limits.workbookBytes)
      throw new UsageError(`${path}: the workbook is larger than the limit of ${limits.workbookBytes} bytes`);
  };
  check((await stat(path).catch(rethrowWithPath(path))).size);
  const blocks: Buffer[] = [];
  let size = 0;
  for await (const block of readBytes(path)) {
    blocks.push(block);
    check((size += block.length));
  }
  return Buffer.concat(blocks);
}

function checkSizes(entries: readonly Entry[]): void {
  const check = (what: string, parts: readonly Entry[], max: number): void => {
    const size = parts.reduce((sum, part) => sum + part.uncompressedSize, 0);
    if (size > max) throw new Error(`${what} take ${size} bytes, and the limit is ${max}; save it as CSV or Parquet`);
  };
  check("its parts", entries, limits.workbookBytes);
  // The library parses these into trees, which take many times their size.
  const shared = entries.filter(({ fileName }) => /(?:sharedStrings|styles)\.xml$/i.test(fileName));
  check("its texts and styles", shared, limits.workbookTextBytes);
}

/** The library gives sheet names only to a filter. This one rejects all, so none is parsed. */
async function sheetNames(bytes: Buffer): Promise<string[]> {
  const names: string[] = [];
  await readXlsx(bytes, {
    sheets: ({ name }) => {
      names.push(name);
      return false;
    },
  });
  return names;
}

const list = (names: readonly string[]): string => names.map((name) => JSON.stringify(name)).join(", ");

function findSheet(path: string, sheet: string | number, names: readonly string[]): number {
  const index = typeof sheet === "number" ? sheet : names.indexOf(sheet);
  if (index >= 0 && index < names.length) return index;
  const expected = `one of ${list(names)}, or a number from 0 to ${names.length - 1}`;
  throw new UsageError(`${path}: expected data.sheet to be ${expected}, found ${JSON.stringify(sheet)}`);
}

async function findOnlySheet(path: string, rowsIn: RowSource, names: readonly string[]): Promise<number> {
  if (names.length === 1) return 0;
  const filled: number[] = [];
  for (const index of names.keys()) if (await hasRows(rowsIn(index))) filled.push(index);
  if (filled.length === 0) throw new UsageError(`${path}: no sheet has rows`);
  if (filled.length === 1) return filled[0];
  const found = list(filled.map((index) => names[index]));
  throw new UsageError(`${path}: several sheets have rows, so set data.sheet to one of ${found}`);
}

const isFilled = (value: CellValue): boolean => value !== null && (typeof value !== "string" || value.trim() !== "");

async function hasRows(rows: RowStream): Promise<boolean> {
  try {
    for await (const { values } of rows) if (values.some(isFilled)) return true;
  } catch (error) {
    // A sheet that is a chart has no worksheet.
    if (!(error as Error).message.includes("missing worksheet")) throw error;
  }
  return false;
}

/** The library parses ahead without bound, so its rows are taken as fast as they come. */
async function collectRows(path: string, rows: RowStream): Promise<Sheet> {
  const found: Sheet = { rows: [], lines: [] };
  let parsedCells = 0;
  let widest = 0;
  for await (const { index, values } of rows) {
    const width = values.findLastIndex(isFilled) + 1;
    parsedCells += values.length;
    widest = Math.max(widest, width);
    // Rows are later padded to the widest.
    if (Math.max(parsedCells, widest * found.rows.length) > limits.sheetCells || index >= limits.sheetRows)
      throw tooLarge(path);
    if (width === 0) continue;
    found.rows.push(values.slice(0, width).map(valueOf));
    found.lines.push(index + 1);
  }
  return found;
}

function tooLarge(path: string): UsageError {
  const max = `${limits.sheetRows} rows and ${limits.sheetCells} cells`;
  return new UsageError(`${path}: the sheet is larger than the limit of ${max}; save it as CSV or Parquet`);
}

/** A workbook has one type for dates and timestamps, so midnight is taken for a date. */
function valueOf(value: CellValue): SheetValue {
  if (!(value instanceof Date)) return isFilled(value) ? value : null;
  // A spreadsheet shows a number that is no possible date as hashes.
  return Number.isNaN(value.getTime()) ? "#####" : value.toISOString().replace("T00:00:00.000Z", "");
}
