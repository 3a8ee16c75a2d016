// The manual's recommenders keep what they have learned of an id that no longer occurs.
import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { range } from "../../../dist/compute/index.js";
import { Workspace } from "../../support/cli.js";
import { trainHere } from "../../support/runs.js";
import { ratings, rowsOf } from "./support.js";

const read = (path: string): string => readFileSync(new URL(`../../../${path}`, import.meta.url), "utf8");

/** Rows of `ratings`, with the columns of both jobs. */
function log(rows: string[]): string {
  const lines = rows.map((row) => `${row},${row.split(",", 2).join()},${Number(Number(row.split(",")[2]) > 3)}\n`);
  return `userId,movieId,rating,user,item,clicked\n${lines.join("")}`;
}

const work = new Workspace({
  "guide.yaml": /```yaml\n(.*?)```/s.exec(read("docs/guides/recommendation.md"))![1],
  "example.yaml": read("examples/recommender/job.yaml"),
  "first.csv": log(ratings(5000, "first").trim().split("\n").slice(1)),
  "others.csv": log(range(5000).map((i) => `${100 + (i % 7)},${1 + (i % 5)},${3 + (i % 2)}`)),
});

test.for([
  ["guide", ["users.weight", "items.weight", "userBias.weight", "itemBias.weight"]],
  ["example", ["users.embed.weight", "films.embed.weight", "userBias.weight", "filmBias.weight"]],
] as const)("the %s's rows outlast 5,000 steps of other ids", async ([name, tables]) => {
  const job = `${name}.yaml`;
  const data = (file: string): string => `data={format: csv, train: ${work.path(file)}}`;
  await trainHere(work, `${name}-first`, { job, set: [data("first.csv"), "train={passes: 5, batchSize: 512}"] });
  const set = [data("others.csv"), "train={batchSize: 1}"];
  await trainHere(work, `${name}-later`, { job, set, init: `${name}-first` });
  for (const table of tables) {
    const learned = await rowsOf(work.path(`${name}-first`), "model", "", table);
    const kept = await rowsOf(work.path(`${name}-later`), "model", "", table);
    expect(learned.size).toBeGreaterThanOrEqual(60);
    for (const [key, row] of learned) expect(kept.get(key)).toEqual(row);
  }
});
