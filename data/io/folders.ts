// Lists the files in a folder of data, in an order that is the same on every system.

import { readdir, stat } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { rethrowWithPath, UsageError } from "../../files/index.js";
import { limits } from "../limits.js";

interface Listed {
  path: string;
  /** The folders from the listed one down to the file, then the file's name. */
  names: readonly string[];
}

export interface Listing {
  files: Listed[];
  /** The paths of files and whole folders that were left out. */
  skipped: string[];
}

/** Follows links. `root` may be one file, which is listed whatever its name. */
export async function listFolder(root: string, isHidden: (name: string) => boolean): Promise<Listing> {
  const listing: Listing = { files: [], skipped: [] };
  async function walk(folder: string, parents: readonly string[]): Promise<void> {
    if (parents.length > limits.folderDepth) {
      throw new UsageError(
        `${dirname(folder)}: folders are nested more than ${limits.folderDepth} deep, or a link leads in a circle`,
      );
    }
    // macOS may give names with their accents decomposed.
    const entries = (await readdir(folder, { withFileTypes: true }).catch(rethrowWithPath(folder)))
      .map((entry) => ({ entry, name: entry.name.normalize() }))
      .toSorted((a, b) => (a.name < b.name ? -1 : 1));
    for (const { entry, name } of entries) {
      const path = join(folder, entry.name);
      const isWanted = !isHidden(name);
      const kind = isWanted && entry.isSymbolicLink() ? await stat(path).catch(rethrowWithPath(path)) : entry;
      if (isWanted && kind.isDirectory()) await walk(path, [...parents, name]);
      else if (isWanted && kind.isFile()) listing.files.push({ path, names: [...parents, name] });
      else listing.skipped.push(path);
    }
  }

  const kind = await stat(root).catch(rethrowWithPath(root));
  if (kind.isDirectory()) await walk(root, []);
  else if (kind.isFile()) listing.files.push({ path: root, names: [basename(root).normalize()] });
  else throw new UsageError(`${root}: expected a file or a folder, found a pipe or device`);
  return listing;
}
