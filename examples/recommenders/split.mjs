// Sorts DIR/ratings.csv by user and time, and writes beside it all.csv, last.csv with each user's last row, and
// earlier.csv with the others. Prints the Recall@50 of offering each user the most popular films that they have not had.
//   node split.mjs DIR
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";

const [folder] = process.argv.slice(2);
if (!folder) throw new Error("usage: node split.mjs DIR");
const [header, ...lines] = readFileSync(join(folder, "ratings.csv"), "utf8")
  .split(/[\r\n]+/)
  .filter(Boolean);
if (!header.endsWith("userId,movieId,rating,timestamp"))
  throw new Error(`expected MovieLens's header, found "${header.slice(0, 80)}"`);

const all = lines.map((line) => line.split(",")).sort((a, b) => a[0] - b[0] || a[3] - b[3]);
const isLast = ([user], i) => all[i + 1]?.[0] !== user;
const last = all.filter(isLast);
const earlier = all.filter((row, i) => !isLast(row, i));
for (const [name, rows] of Object.entries({ all, last, earlier }))
  writeFileSync(join(folder, `${name}.csv`), [header, ...rows.map((row) => row.join(",")), ""].join("\n"));

const viewers = new Map();
for (const [user, film] of earlier) viewers.set(film, (viewers.get(film) ?? new Set()).add(user));
const popular = [...viewers].sort((a, b) => b[1].size - a[1].size);
const offeredTo = (user) => popular.filter(([, users]) => !users.has(user)).slice(0, 50);
const hits = last.filter(([user, film]) => offeredTo(user).some(([offered]) => offered === film));
console.log(`Recall@50 by popularity: ${(hits.length / last.length).toFixed(4)}`);
