// Writes a command's result to the path that the user gave, whatever is there.

import { lstat, realpath, stat, writeFile } from "node:fs/promises";
import { blameFile, replaceFile } from "../trainer/index.js";

/** A file is replaced whole or not at all, behind any links to it. A pipe, a device or a link to nothing is written through. */
export async function writeOutFile(path: string, text: AsyncIterable<string>): Promise<void> {
  const found = await stat(path)
    .catch(() => lstat(path))
    .catch(() => undefined);
  if (found && !found.isFile()) return writeFile(path, text).catch(blameFile(path));
  return replaceFile(found ? await realpath(path) : path, (handle) => writeFile(handle, text));
}
