// The generated files are those that the declarations give now, and the manual's commands, jobs and links work.
import { existsSync } from "node:fs";
import { dirname, join, sep } from "node:path";
import { expect, test } from "vitest";
import { parse } from "yaml";
import { z } from "zod";
import { parseOverride } from "../dist/job/index.js";
import { loadJob } from "../dist/job/load.js";
import { jobSchema } from "../dist/job/schema.js";
import { validate } from "../dist/job/validate.js";
import { generatedFiles } from "../scripts/generated-docs.mjs";
import { classes, dense, networkOf, tags, words } from "./gradientmachine/support.js";
import { argumentsOf, blocksOf, commandsOf, pages, read, root } from "./support/manual.js";
import { faultOf } from "./support/parser.js";

const schema = z.fromJSONSchema(JSON.parse(read("job.schema.json")));
const job = parse(read("examples/digits/job.yaml"));

test("the catalogue of layers, the tables of job keys and the job's schema are up to date", async () => {
  const stale = (await generatedFiles()).filter(([path, text]) => read(path) !== text).map(([path]) => path);
  expect(stale, 'run "npm run docs"').toEqual([]);
});

test("the schema accepts a job as people write it, and not one with a wrong layer", () => {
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
  const models = blocksOf(read("docs/jobs.md") + read("docs/sequences.md"), "yaml")
    .map((text) => parse(text))
    .filter((model) => model?.layers);
  const networks = models.map((model) => networkOf({ ...model, inputs }));
  expect(networks.map(({ warnings, faults }) => [...warnings, ...faults])).toEqual([[], [], [], []]);
  expect(networks.at(-1)!.generates).toBe(true);
});

const commands = pages.flatMap((page) => commandsOf(read(page)));

test("every command in a shell block parses", async () => {
  expect(commands.length).toBeGreaterThan(50);
  for (const command of commands) expect.soft(await faultOf(command)).toBeUndefined();
});

test("every command that trains an example names a job, and changes it validly", async () => {
  const trainings = commands
    .map(argumentsOf)
    .filter(([name, file]) => name === "train" && file.startsWith("examples/"));
  expect(trainings.length).toBeGreaterThan(10);
  for (const args of trainings) {
    const overrides = args.filter((_, i) => args[i - 1] === "--set").map(parseOverride);
    await expect.soft(loadJob(join(root, args[1]), overrides)).resolves.toBeDefined();
  }
});

test("every YAML block is valid as part of a job, for scull and for an editor", () => {
  const blocks = pages.flatMap((page) => blocksOf(read(page), "yaml"));
  expect(blocks.length).toBeGreaterThan(15);
  for (const block of blocks) {
    const whole = { ...job, ...parse(block) };
    expect.soft(validate(jobSchema, whole).faults ?? schema.safeParse(whole).error?.issues, block).toBeUndefined();
  }
});

test("the README's table has every page of the manual", () => {
  const listed = read("README.md").split("\n## Docs")[1];
  const manual = pages.filter((page) => page.startsWith(`docs${sep}`)).map((page) => page.replaceAll(sep, "/"));
  expect(manual.length).toBeGreaterThan(20);
  expect(manual.filter((page) => !new RegExp(`\\(${page}[#)]`).test(listed))).toEqual([]);
});

test("every link between pages has its file and heading", () => {
  const anchorsOf = (page: string) =>
    [...read(page).matchAll(/^#+ (.*)/gm)].map(([, title]) =>
      title
        .toLowerCase()
        .replaceAll(/[^\w -]/g, "")
        .replaceAll(" ", "-"),
    );
  const broken = pages.flatMap((page) =>
    [...read(page).matchAll(/\]\((?!https?:)([^)#]*)#?([^)]*)\)/g)].flatMap(([link, file, anchor]) => {
      const target = file ? join(dirname(page), file) : page;
      return existsSync(join(root, target)) && (!anchor || anchorsOf(target).includes(anchor)) ? [] : page + link;
    }),
  );
  expect(broken).toEqual([]);
});
