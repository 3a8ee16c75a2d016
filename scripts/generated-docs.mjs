// The catalogue of layers and the job's JSON Schema, as the declarations in dist/ describe them.
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { format, resolveConfig } from "prettier";
import { z } from "zod";
import { activations } from "../dist/gradientmachine/activations.js";
import { jobSchema } from "../dist/trainer/job/schema.js";
import { root } from "./tools.mjs";

/** The options that every layer takes. */
const COMMON = ["input", "activation"];

/** Each file's path and text. */
export async function generatedFiles() {
  // Draft 7 is the newest that all editors read.
  const schema = { title: "A scull job", ...z.toJSONSchema(jobSchema, { io: "input", target: "draft-7" }) };
  const layers = layersOf(schema);
  const page = await catalogue(layers);
  shareCommonOptions(schema, layers);
  const files = { "docs/layers.md": page, "job.schema.json": JSON.stringify(schema) };
  const style = await resolveConfig(import.meta.filename);
  return Promise.all(
    Object.entries(files).map(async ([path, text]) => [path, await format(text, { ...style, filepath: path })]),
  );
}

/** A schema that contains itself is written once, and referred to. */
function layersOf(job) {
  const resolve = (part) => {
    const reference = part.$ref ?? part.allOf?.[0].$ref;
    return reference ? resolve(job.definitions[reference.split("/").at(-1)]) : part;
  };
  const branches = (part) => (part.oneOf ?? part.anyOf)?.map(resolve).flatMap(branches) ?? [part];
  return branches(resolve(resolve(job.properties.layers).additionalProperties));
}

function shareCommonOptions(job, layers) {
  for (const name of COMMON) {
    const option = layers[0].properties[name];
    job.definitions = { ...job.definitions, [name]: option };
    for (const { properties } of layers) {
      if (isDeepStrictEqual(properties[name], option)) properties[name] = { $ref: `#/definitions/${name}` };
    }
  }
}

/** By type. A layer's family is the file that exports it. */
async function declarations() {
  const found = new Map();
  for (const file of readdirSync(join(root, "gradientmachine/layers"))) {
    const stem = file.replace(/\.ts$/, "");
    const family = stem[0].toUpperCase() + stem.slice(1).replaceAll("-", " ");
    for (const [name, layer] of Object.entries(await import(`../dist/gradientmachine/layers/${stem}.js`))) {
      if (layer.type === name) found.set(name, { ...layer, family });
    }
  }
  return found;
}

const code = (text) => `\`${text}\``;
const sentences = (...parts) => parts.filter(Boolean).join(" ");

async function catalogue(schemas) {
  const declared = await declarations();
  const families = new Map();
  for (const schema of schemas) {
    const type = schema.properties.type.const;
    const { family = "Others", ...layer } = declared.get(type) ?? {};
    families.set(family, [...(families.get(family) ?? []), { ...layer, type, schema }]);
  }
  const link = ({ type }) => `[${type}](#${type.toLowerCase()})`;
  const table = (heads, rows) => [heads, heads.map(() => "-"), ...rows].map((row) => `|${row.join("|")}|`).join("\n");
  return [
    "<!-- Written by `npm run docs` from the declarations in gradientmachine/. -->",
    "# Layers",
    "Every layer also takes `input` and `activation`, as [Jobs](jobs.md#layers) describes. It has one input unless it\n" +
      "says otherwise. An option of an image that is a pair is `[height, width]`, and one number stands for both.",
    [...families].map(([family, layers]) => `- **${family}:** ${layers.map(link).join(", ")}`).join("\n"),
    "## Activations",
    table(
      ["Name", "Gives"],
      Object.entries(activations).map(([name, { description = "" }]) => [code(name), description]),
    ),
    ...[...families].flatMap(([family, layers]) => [`## ${family}`, ...layers.flatMap(entry)]),
  ].join("\n\n");
}

const TAKES = { several: "Takes a list of inputs.", ids: "Takes ids.", sequence: "Takes a sequence." };

function entry({ type, takes, inputs, tensors, schema: { description, properties, required } }) {
  const options = Object.entries(properties).filter(([name]) => name !== "type" && !COMMON.includes(name));
  const line = ([name, option]) => {
    const value = typeof option.default === "object" ? JSON.stringify(option.default) : option.default;
    const stated = value !== undefined && `default ${code(value)}`;
    const status = required.includes(name) ? "required" : stated || "optional";
    return sentences(`- ${code(name)}: ${kindOf(option)}; ${status}.`, option.description);
  };
  return [
    `### ${type}`,
    description,
    sentences(
      TAKES[takes],
      inputs && `Inputs: ${code(`[${inputs.join(", ")}]`)}.`,
      tensors && `Tensors: ${tensors.replaceAll("`", "").replaceAll(/(?<=^|, )\w+(?=,|$)/g, code)}.`,
    ),
    options.map(line).join("\n"),
  ];
}

const KINDS = { integer: "whole number", number: "number", boolean: "true or false", string: "text", array: "list" };

function kindOf(option) {
  const choices = option.enum?.map(code) ?? (option.anyOf ?? option.oneOf)?.map(kindOf);
  if (choices) return new Intl.ListFormat("en-GB", { type: "disjunction" }).format(new Set(choices));
  if (Object.hasOwn(option, "const")) return code(option.const);
  return Array.isArray(option.items) && option.items.length === 2 ? "pair" : (KINDS[option.type] ?? "mapping");
}
