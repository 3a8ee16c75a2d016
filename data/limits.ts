// The sizes past which data is refused, so that a wrong file fails quickly and does not exhaust memory.

export const limits = {
  /** Encoded training data that is held in memory. */
  memoryMiB: 2048,
  /** Bytes in a line, and characters in a row of several lines. */
  lineLength: 2 ** 24,
  /** Entries in a zip archive. */
  zipEntries: 2 ** 14,
  /** A .zip or .zst file may decompress to `expandedBytes`, or to `expansion` times its size if that is more. */
  expandedBytes: 2 ** 30,
  expansion: 500,
  /** A workbook once decompressed, and the texts and styles that its sheets share. */
  workbookBytes: 2 ** 29,
  workbookTextBytes: 2 ** 26,
  /** A sheet, which is read whole. */
  sheetRows: 2 ** 20,
  sheetCells: 2 ** 25,
  /** Levels of lists within lists. */
  nesting: 8,
  /** Numbers in one row of one input. */
  rowSize: 2 ** 24,
  /** Features of a sparse input, and of one whose features have names. */
  features: 2 ** 26,
  featureNames: 2 ** 20,
  /** Distinct values of a class input. */
  classes: 2 ** 20,
  /** Every id is below this. */
  ids: 2 ** 32,
  /** Ids of a hash table whose text is kept with the model. */
  keyTexts: 2 ** 20,
  /** Tokens in a sequence, unless the job gives `maxLength`. */
  sequenceLength: 10_000,
  /** Distinct tokens that are counted in the training data, and those of them that are kept. */
  distinctTokens: 2 ** 22,
  vocabulary: 2 ** 20,
  /** A `tokenizer.json`, each file of its settings, and a text that it is given. */
  tokenizerBytes: 2 ** 26,
  tokenizerSettingsBytes: 2 ** 22,
  tokenizedCharacters: 2 ** 20,
  /** Characters in a piece of a Unigram vocabulary, which bound the work at each character of a text. */
  pieceLength: 1024,
  /** What one rule of a `Precompiled` normalizer writes. The longest of NFKC has 33 bytes. */
  replacementBytes: 128,
  /** The patterns that the braces in one stand for. */
  patternAlternatives: 1024,
  /** Levels of folders within a folder of data. */
  folderDepth: 32,
  /** Values in the wanted columns of one Parquet row group, which is decoded whole. */
  rowGroupValues: 2 ** 27,
  /** A NumPy array in Fortran order, which is read whole. */
  columnMajorBytes: 2 ** 30,
  /** The size of a photo, and of its file. */
  imagePixels: 2 ** 27,
  imageBytes: 2 ** 28,
  /** Rows that `data.groupBy` joins into one. */
  groupRows: 2 ** 16,
  /** Cells of a file that `data.window` cuts, which is held in memory. */
  windowCells: 2 ** 24,
  /** Values in the columns that `data.join` adds, with their keys. Eight characters count as one more. */
  joinedValues: 2 ** 22,
  /** Features of an input that have quantiles. */
  quantileFeatures: 2 ** 12,
  /** The wait for the next row from a job's own reader. */
  readerSeconds: 300,
  /** Under `data.follow`: the files that match at one time, a reader's rows between two marks, and a position as JSON. */
  followedFiles: 100_000,
  unmarkedRows: 1_000_000,
  positionCharacters: 2 ** 16,
  /** How far from its mean a standardized number in a stream may lie. */
  streamDeviations: 1e6,
  /** Encoded bytes of random data, which is held in memory. */
  randomDataBytes: 2 ** 31,
} as const;

/** Refuses compressed data that grows far more than real data does. */
export function checkExpansion(compressedBytes: number, bytes: number): void {
  if (bytes <= Math.max(limits.expandedBytes, limits.expansion * compressedBytes)) return;
  throw new Error(
    `the data decompresses to more than ${limits.expandedBytes} bytes and ${limits.expansion} times its size; ` +
      "if that is right, decompress it first",
  );
}
