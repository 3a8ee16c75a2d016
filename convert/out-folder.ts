// Checks the folder that an export is about to replace.

import { existsSync } from "node:fs";
import { readdir, realpath } from "node:fs/promises";
import { resolve } from "node:path";
import { rethrowWithPath, UsageError } from "../files/index.js";

/**
 * The folder behind any links, once it is known to hold nothing of the user's. `exportedFilesIn` lists what an earlier
 * export wrote there, and may fail if none did.
 */
export async function replaceableFolder(
  out: string,
  exportedFilesIn: (out: string) => Promise<string[]>,
): Promise<string> {
  if (!existsSync(out)) return resolve(out);
  const held = await readdir(out).catch(rethrowWithPath(out));
  const own = new Set(await exportedFilesIn(out).catch(() => []));
  const other = held.find((name) => !own.has(name));
  if (other !== undefined)
    throw new UsageError(`${out} holds ${other}, which no export wrote; give --out another folder`);
  const folder = await realpath(out);
  if (folder === (await realpath("."))) throw new UsageError(`${out} is the current folder; give --out another`);
  return folder;
}
