// The generated files are those that the declarations give now.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { parse } from "yaml";
import { z } from "zod";
import { generatedFiles } from "../scripts/generated-docs.mjs";

const read = (path: string) => readFileSync(join(import.meta.dirname, "..", path), "utf8");

test("the catalogue of layers and the job's schema are up to date", async () => {
  const stale = (await generatedFiles()).filter(([path, text]) => read(path) !== text).map(([path]) => path);
  expect(stale, 'run "npm run docs"').toEqual([]);
});

test("the schema accepts a job as people write it, and not one with a wrong layer", () => {
  const schema = z.fromJSONSchema(JSON.parse(read("job.schema.json")));
  const job = parse(read("examples/digits/job.yaml"));
  const accepts = (layer: object) => schema.safeParse({ ...job, layers: { ...job.layers, layer } }).success;
  expect(accepts({ type: "maxPool", size: [2, 3], activation: "gelu" })).toBe(true);
  expect(accepts({ type: "maxPool", size: [2, 3], activation: "gel" })).toBe(false);
  expect(accepts({ type: "maxPool", size: 2, filters: 1 })).toBe(false);
  expect(accepts({ type: "maxPool" })).toBe(false);
});
