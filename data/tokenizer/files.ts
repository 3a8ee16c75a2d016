// Reads the files of a tokenizer, which a model then keeps.

import { existsSync } from "node:fs";
import { stat } from "node:fs/promises";
import { dirname, join } from "node:path";
import { z } from "zod";
import { describeExcess, exceededLimit, readBounded, rethrowWithPath, UsageError } from "../../files/index.js";
import type { JsonLimits } from "../../files/index.js";
import { limits } from "../limits.js";
import { parseFile } from "./schema.js";

export const TOKENIZER_FILE = "tokenizer.json";
export const SETTINGS_FILES = ["special_tokens_map.json", "tokenizer_config.json"] as const;
const OTHER_FILES = [...SETTINGS_FILES, "chat_template.jinja"] as const;

/** The text of each file, by its name. */
export const tokenizerFilesSchema = z.strictObject({
  [TOKENIZER_FILE]: z.string(),
  "special_tokens_map.json": z.string().optional(),
  "tokenizer_config.json": z.string().optional(),
  "chat_template.jinja": z.string().optional(),
});
export type TokenizerFiles = z.output<typeof tokenizerFilesSchema>;

const JSON_LIMITS: JsonLimits = { depth: 32, objects: 2 ** 16, lists: 2 ** 21, keys: 2 ** 21, values: 2 ** 23 };

/** Throws UsageError for text that would take too much memory to parse. */
export function checkJsonSize(file: string, text: string): void {
  const limit = exceededLimit(Buffer.from(text), JSON_LIMITS);
  if (limit) throw new UsageError(`${file}: has ${describeExcess(limit, JSON_LIMITS)}`);
}

async function readText(file: string, maxBytes: number): Promise<string> {
  const bytes = await readBounded(file, "a tokenizer's file", maxBytes);
  if (bytes.includes("version https://git-lfs", 0) && bytes.length < 1024)
    throw new UsageError(`${file}: is a pointer of Git LFS, and not the file itself; run git lfs pull`);
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch {
    throw new UsageError(`${file}: expected text in UTF-8`);
  }
}

/** `path` is a `tokenizer.json`, under any name, or its folder. Throws UsageError. */
export async function readTokenizerFiles(path: string): Promise<{ files: TokenizerFiles; file: string }> {
  const isFolder = (await stat(path).catch(rethrowWithPath(path))).isDirectory();
  const file = isFolder ? join(path, TOKENIZER_FILE) : path;
  if (!existsSync(file)) {
    const advice = "transformers writes one with AutoTokenizer.from_pretrained(FOLDER).save_pretrained(FOLDER)";
    throw new UsageError(`${path}: has no ${TOKENIZER_FILE}; ${advice}`);
  }
  const text = await readText(file, limits.tokenizerBytes);
  checkJsonSize(file, text);
  // Indentation is over half of a large file, and every checkpoint holds a copy.
  const files: TokenizerFiles = { [TOKENIZER_FILE]: JSON.stringify(parseFile(file, z.unknown(), text)) };
  for (const name of OTHER_FILES) {
    const other = join(dirname(file), name);
    if (existsSync(other)) files[name] = await readText(other, limits.tokenizerSettingsBytes);
  }
  return { files, file };
}
