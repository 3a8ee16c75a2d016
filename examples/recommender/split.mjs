// Writes every fifth row of MovieLens's ratings, from the first, to DIR/test.csv, and the others to DIR/train.csv.
//   node split.mjs RATINGS.csv[.gz] DIR
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { gunzipSync } from "node:zlib";

const [file, folder] = process.argv.slice(2);
if (!folder) throw new Error("usage: node split.mjs RATINGS.csv DIR");
const bytes = readFileSync(file);
const text = new TextDecoder().decode(file.endsWith(".gz") ? gunzipSync(bytes) : bytes);
const [header = "", ...rows] = text.split(/[\r\n]+/).filter(Boolean);
if (!["userId", "movieId", "rating"].every((name) => header.includes(name)))
  throw new Error(`${file}: expected the columns userId, movieId and rating, found "${header.slice(0, 80)}"`);

mkdirSync(folder, { recursive: true });
for (const name of ["train", "test"]) {
  const chosen = rows.filter((_, i) => (i % 5 === 0) === (name === "test"));
  writeFileSync(join(folder, `${name}.csv`), [header, ...chosen, ""].join("\n"));
  console.log(`${name}.csv: ${chosen.length} rows`);
}
