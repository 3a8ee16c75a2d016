// Reads a folder of photos, in which each class has a folder of its own. The cells are paths, which an input then opens.

import { basename, dirname, relative, resolve } from "node:path";
import { z } from "zod";
import { UsageError } from "../../files/index.js";
import { listFolder } from "../io/folders.js";
import { fileFields } from "./fields.js";
import type { Chunk, Table } from "./format.js";

export const imagesSchema = z.strictObject({
  format: z
    .literal("images")
    .describe("A folder with a folder for each class: the columns `image`, `label` and `file`."),
  ...fileFields,
});

/** Kinds that the decoder lacks are here too, so that such a photo is refused and not quietly left out. */
export const isImageName = (name: string): boolean =>
  /\.(?:png|jpe?g|jpe|jfif|webp|gif|tiff?|avif|bmp|hei[cf])$/i.test(name);

const CHUNK_ROWS = 1024;

export async function* readImages(root: string): AsyncGenerator<Chunk> {
  const listing = await listFolder(root, (name) => name.startsWith(".") || name === "__MACOSX");
  const isImage = (path: string): boolean => path === root || isImageName(path);
  const files = listing.files.filter(({ path }) => isImage(path));
  if (files.length === 0) throw new UsageError(`${root}: the folder has no images, such as .jpg or .png files`);

  const skipped = [...listing.files.map(({ path }) => path).filter((path) => !isImage(path)), ...listing.skipped];
  const notes = skipped
    .slice(0, 1)
    .map((path) => `${root}: skipped ${skipped.length} hidden or not images, such as ${relative(root, path)}`);
  const table: Table = { source: root, names: ["image", "label", "file"], width: 3, notes };
  // Among class folders, a loose photo has no class.
  const isFlat = files.every(({ names }) => names.length === 1);
  const ownLabel = isFlat ? basename(dirname(resolve(files[0].path))).normalize() : undefined;
  for (let first = 0; first < files.length; first += CHUNK_ROWS) {
    const some = files.slice(first, first + CHUNK_ROWS);
    const rows = some.map(({ path, names }) => [
      resolve(path),
      names.length > 1 ? names[0] : ownLabel,
      names.join("/"),
    ]);
    yield { table, rows, locate: (row) => some[row].path, text: (row, column) => rows[row][column] ?? "" };
  }
}
