// The generated files are those that the declarations give now, and the manual's models and links work.
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { parse } from "yaml";
import { z } from "zod";
import { generatedFiles } from "../scripts/generated-docs.mjs";
import { classes, dense, networkOf, tags, words } from "./gradientmachine/support.js";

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

test("the models in the manual can be built", () => {
  const inputs = {
    image: dense(1, 8, 8),
    price: dense(1),
    label: classes(10),
    words: words(5),
    tags: tags(10),
    translation: words(10),
  };
  const models = [...(read("docs/jobs.md") + read("docs/sequences.md")).matchAll(/```yaml\n(.*?)```/gs)]
    .map(([, text]) => parse(text))
    .filter((model) => model?.layers);
  const networks = models.map((model) => networkOf({ ...model, inputs }));
  expect(networks.map(({ warnings }) => warnings)).toEqual([[], [], [], [], []]);
  expect(networks.at(-1)!.generates).toBe(true);
});

test("every link between pages has its file and heading", () => {
  const root = join(import.meta.dirname, "..");
  const pages = ["docs", "examples"].flatMap((folder) =>
    readdirSync(join(root, folder), { recursive: true, encoding: "utf8" }).map((name) => join(folder, name)),
  );
  const anchorsOf = (page: string) =>
    [...read(page).matchAll(/^#+ (.*)/gm)].map(([, title]) =>
      title
        .toLowerCase()
        .replaceAll(/[^\w -]/g, "")
        .replaceAll(" ", "-"),
    );
  const broken = ["README.md", ...pages.filter((page) => page.endsWith(".md"))].flatMap((page) =>
    [...read(page).matchAll(/\]\((?!https?:)([^)#]*)#?([^)]*)\)/g)].flatMap(([link, file, anchor]) => {
      const target = file ? join(dirname(page), file) : page;
      return existsSync(join(root, target)) && (!anchor || anchorsOf(target).includes(anchor)) ? [] : page + link;
    }),
  );
  expect(broken).toEqual([]);
});
