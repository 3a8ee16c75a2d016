// The catalogue of layers, costs and evaluators, and the job's JSON Schema, as the declarations in dist/ describe them.
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { format, resolveConfig } from "prettier";
import { z } from "zod";
import { activations } from "../dist/gradientmachine/activations.js";
import { jobSchema } from "../dist/job/schema.js";
import { root } from "./tools.mjs";

/** The options that every layer, cost and evaluator takes. */
const COMMON = {
  layers: ["input", "activation"],
  costs: ["label", "input", "weight", "rowWeight", "name"],
  evaluators: ["name", "cost"],
};

/** Each file's path and text. */
export async function generatedFiles() {
  // Draft 7 is the newest that all editors read.
  const schema = { title: "A scull job", ...z.toJSONSchema(jobSchema, { io: "input", target: "draft-7" }) };
  const { layers, costs, evaluators } = typesIn(schema);
  const page = catalogue(
    await declared("layers", layers),
    await declared("costs", costs),
    await declared("evaluators", evaluators),
  );
  shareCommonOptions(schema, layers);
  const files = { "docs/layers.md": page, "job.schema.json": JSON.stringify(schema) };
  const style = await resolveConfig(import.meta.filename);
  return Promise.all(
    Object.entries(files).map(async ([path, text]) => [path, await format(text, { ...style, filepath: path })]),
  );
}

/** The schema of each type of layer, cost and evaluator. One that contains itself is written once, and referred to. */
function typesIn(job) {
  const resolve = (part) => {
    const reference = part.$ref ?? part.allOf?.[0].$ref;
    return reference ? resolve(job.definitions[reference.split("/").at(-1)]) : part;
  };
  const branches = (part) => (part.oneOf ?? part.anyOf)?.map(resolve).flatMap(branches) ?? [part];
  const types = (part) => branches(resolve(part)).filter(({ properties }) => properties);
  const { layers, cost, evaluators } = job.properties;
  return {
    layers: types(resolve(layers).additionalProperties),
    costs: types(cost),
    evaluators: types(resolve(evaluators).items),
  };
}

function shareCommonOptions(job, layers) {
  for (const name of COMMON.layers) {
    const option = layers[0].properties[name];
    job.definitions = { ...job.definitions, [name]: option };
    for (const { properties } of layers) {
      if (isDeepStrictEqual(properties[name], option)) properties[name] = { $ref: `#/definitions/${name}` };
    }
  }
}

/** Each of `schemas` with its declaration in `folder`. Its family is the file that exports it. */
async function declared(folder, schemas) {
  const found = new Map();
  for (const file of readdirSync(join(root, "gradientmachine", folder))) {
    const stem = file.replace(/\.ts$/, "");
    const family = stem[0].toUpperCase() + stem.slice(1).replaceAll("-", " ");
    for (const [name, part] of Object.entries(await import(`../dist/gradientmachine/${folder}/${stem}.js`))) {
      if (part.type === name) found.set(name, { ...part, family });
    }
  }
  return schemas.map((schema) => {
    const type = schema.properties.type.const;
    const own = Object.keys(schema.properties).filter((name) => name !== "type" && !COMMON[folder].includes(name));
    return { family: "Others", ...found.get(type), type, schema, own };
  });
}

const code = (text) => `\`${text}\``;
const sentences = (...parts) => parts.filter(Boolean).join(" ");
const links = (parts) => parts.map(({ type }) => `[${type}](#${type.toLowerCase()})`).join(", ");
const table = (heads, rows) => [heads, heads.map(() => "-"), ...rows].map((row) => `|${row.join("|")}|`).join("\n");

function catalogue(layers, costs, evaluators) {
  const families = [...new Set(layers.map(({ family }) => family))].map((name) => [
    name,
    layers.filter(({ family }) => family === name),
  ]);
  return [
    "<!-- Written by `npm run docs` from the declarations in gradientmachine/. -->",
    "# Layers",
    "Every layer also takes `input` and `activation`, as [Jobs](jobs.md#layers) describes. It has one input unless it\n" +
      "says otherwise. An option of an image that is a pair is `[height, width]`, and one number stands for both.",
    [...families, ["Costs", costs], ["Evaluators", evaluators]]
      .map(([family, parts]) => `- **${family}:** ${links(parts)}`)
      .join("\n"),
    "## Activations",
    table(
      ["Name", "Gives"],
      Object.entries(activations).map(([name, { description = "" }]) => [code(name), description]),
    ),
    ...families.flatMap(([family, parts]) => [`## ${family}`, ...parts.flatMap(entry(aboutLayer))]),
    "## Costs",
    "A cost is a mean over the rows of the batch or, if its label is a sequence, over the tokens. With weights, it is\n" +
      "divided by their sum. Every cost takes:",
    optionList(costs[0].schema, COMMON.costs),
    ...costs.flatMap(entry(aboutCost)),
    "## Evaluators",
    "A score is worked out over all rows at once, and weights play no part in it. Where it has no meaning, such as a\n" +
      "ratio to zero, it is undefined (`null` in JSON). A type alone stands for its defaults. Every evaluator takes:",
    optionList(evaluators[0].schema, COMMON.evaluators),
    ...evaluators.flatMap(entry(aboutEvaluator)),
  ].join("\n\n");
}

const TAKES = { several: "Takes a list of inputs.", ids: "Takes ids.", sequence: "Takes a sequence." };

const aboutLayer = ({ takes, inputs, tensors }) =>
  sentences(
    TAKES[takes],
    inputs && `Inputs: ${code(`[${inputs.join(", ")}]`)}.`,
    tensors && `Tensors: ${tensors.replaceAll("`", "").replaceAll(/(?<=^|, )\w+(?=,|$)/g, code)}.`,
  );

const aboutCost = ({ label, perSequence, ...rest }) =>
  sentences(
    `Label: a ${label === "either" ? "class or dense" : label} ${perSequence ? "sequence" : "input"}.`,
    aboutLayer(rest),
  );

const aboutEvaluator = ({ needs, better }) =>
  sentences(`Needs ${needs}.`, better && `${better === "higher" ? "Higher" : "Lower"} is better.`);

const entry = (about) => (part) => [
  `### ${part.type}`,
  part.schema.description,
  about(part),
  optionList(part.schema, part.own),
];

function optionList({ properties, required }, names) {
  const line = (name) => {
    const option = properties[name];
    const value = typeof option.default === "object" ? JSON.stringify(option.default) : option.default;
    const stated = value !== undefined && `default ${code(value)}`;
    const status = required.includes(name) ? "required" : stated || "optional";
    return sentences(`- ${code(name)}: ${kindOf(option)}; ${status}.`, option.description);
  };
  return names.map(line).join("\n");
}

const KINDS = { integer: "whole number", number: "number", boolean: "true or false", string: "text", array: "list" };

function kindOf(option) {
  const choices = option.enum?.map(code) ?? (option.anyOf ?? option.oneOf)?.map(kindOf);
  if (choices) return new Intl.ListFormat("en-GB", { type: "disjunction" }).format(new Set(choices));
  if (Object.hasOwn(option, "const")) return code(option.const);
  return Array.isArray(option.items) && option.items.length === 2 ? "pair" : (KINDS[option.type] ?? "mapping");
}
