// What is generated from the declarations in dist/: the catalogue of layers, the tables of job keys, and the JSON Schema.
import { readdirSync, readFileSync } from "node:fs";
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
  const pages = fillKeyTables(keyTables(schema));
  const page = catalogue(
    await declared("layers", layers),
    await declared("costs", costs),
    await declared("evaluators", evaluators),
  );
  shareCommonOptions(schema, layers);
  shareOptimizer(schema);
  const files = { ...pages, "docs/layers.md": page, "job.schema.json": JSON.stringify(schema) };
  const style = await resolveConfig(import.meta.filename);
  return Promise.all(
    Object.entries(files).map(async ([path, text]) => [path, await format(text, { ...style, filepath: path })]),
  );
}

/** Follows a reference. The JSON Schema writes a part that contains itself once, under `definitions`. */
function resolve(job, part) {
  const reference = part.$ref ?? part.allOf?.[0].$ref;
  return reference ? resolve(job, job.definitions[reference.split("/").at(-1)]) : part;
}

/** The mappings that `part` may be: one for each branch of a union. */
function variants(job, part) {
  const resolved = resolve(job, part);
  const branches = resolved.oneOf ?? resolved.anyOf;
  return branches?.flatMap((branch) => variants(job, branch)) ?? (resolved.properties ? [resolved] : []);
}

/** The schema of each type of layer, cost and evaluator. */
function typesIn(job) {
  const { layers, cost, evaluators } = job.properties;
  return {
    layers: variants(job, resolve(job, layers).additionalProperties),
    costs: variants(job, cost),
    evaluators: variants(job, resolve(job, evaluators).items),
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

/** A parameter's optimizer and the outer one have one long schema. */
function shareOptimizer(job) {
  const { parameters, cluster } = job.properties;
  for (const option of [parameters.additionalProperties.properties.optimizer, cluster.properties.outer]) {
    job.definitions.optimizer = { oneOf: option.oneOf };
    delete option.oneOf;
    option.allOf = [{ $ref: "#/definitions/optimizer" }];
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
    "A score is computed over all rows at once, weighted by its cost's `rowWeight`. Where it has no meaning, such as a\n" +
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
    const stated = option.default !== undefined && `default ${defaultOf(option)}`;
    const status = required.includes(name) ? "required" : stated || "optional";
    return sentences(`- ${code(name)}: ${kindOf(option)}; ${status}.`, option.description);
  };
  return names.map(line).join("\n");
}

const defaultOf = (option) =>
  code(typeof option.default === "object" ? JSON.stringify(option.default) : option.default);

const KINDS = { integer: "whole number", number: "number", string: "text", array: "list" };

const kindOf = (option) => new Intl.ListFormat("en-GB", { type: "disjunction" }).format(new Set(kindsOf(option)));

function kindsOf(option) {
  const choices = option.enum?.map(code) ?? (option.anyOf ?? option.oneOf)?.flatMap(kindsOf);
  if (choices) return choices;
  if (option.type === "boolean") return ["true", "false"];
  if (Object.hasOwn(option, "const")) return [code(option.const)];
  return [Array.isArray(option.items) && option.items.length === 2 ? "pair" : (KINDS[option.type] ?? "mapping")];
}

const KEY_PAGES = ["docs/data.md", "docs/jobs.md", "docs/linear.md", "docs/sequences.md"];
const KEY_TABLE = /(<!-- keys: (\S+) -->).*?(<!-- end of keys -->)/gs;

/** The text of each page, by path, with every one of `tables` between the markers that name it. */
function fillKeyTables(tables) {
  const unplaced = new Map(Object.entries(tables));
  const fill = (_, start, name, end) => {
    if (!unplaced.delete(name)) throw new Error(`the table of keys "${name}" is unknown, or is placed twice`);
    return [start, tables[name], end].join("\n\n");
  };
  const pages = KEY_PAGES.map((path) => [path, readFileSync(join(root, path), "utf8").replaceAll(KEY_TABLE, fill)]);
  if (unplaced.size > 0) throw new Error(`no page has the tables of keys ${[...unplaced.keys()].join(", ")}`);
  return Object.fromEntries(pages);
}

/** The Markdown tables of the job's keys, by the name in their marker. */
function keyTables(job) {
  const { data, inputs, parameters, optimizer, train, cluster, init, generate, lora } = job.properties;
  const keys = (part) => keysIn(variants(job, part));
  const methods = variants(job, optimizer);
  const rules = methods.filter((method) => method.properties.schedule && tagOf(method) !== "custom");
  const ruleKeys = Object.keys(rules[0].properties).filter((name) => rules.every((rule) => rule.properties[name]));
  const schedules = variants(job, rules[0].properties.schedule);
  const scheduleKeys = keysIn(schedules).filter(({ name }) => ["unit", "warmup"].includes(name));
  const inputTypes = variants(job, inputs.additionalProperties);
  const inputKeys = keysIn(inputTypes);
  const ownKeys = (type) => inputKeys.filter(({ tags }) => tags.join() === type);
  const [parameter] = variants(job, resolve(job, parameters).additionalProperties);
  const methodKeys = (has) => keysIn([methods.find(({ properties }) => properties[has])]);
  const [aliases, linearKeys] = [true, false].map((wanted) =>
    methodKeys("selector").filter(({ option }) => option.description.startsWith("XGBoost's name") === wanted),
  );
  const alias = ({ name, option }) => [code(name), option.description.match(/`.*`/)[0]];
  return {
    data: keyTable(keys(data), "Formats"),
    inputs: keyTable(
      inputKeys.filter(({ tags }) => tags.length > 1),
      "Inputs",
    ),
    ...Object.fromEntries(inputTypes.map(tagOf).map((type) => [`inputs.${type}`, keyTable(ownKeys(type))])),
    parameters: keyTable(keys(parameter)),
    initializers: typeTable(variants(job, parameter.properties.initializer), [], "Notes"),
    optimizers: typeTable(
      rules,
      ruleKeys.filter((name) => new Set(rules.map((rule) => rule.properties[name].default)).size === 1),
    ),
    optimizer: keyTable(keys(rules[0]).filter(({ name }) => ruleKeys.includes(name))),
    schedule: keyTable(scheduleKeys),
    schedules: typeTable(
      schedules,
      scheduleKeys.map(({ name }) => name),
      "Factor",
    ),
    average: keyTable(keys(rules[0].properties.average)),
    coordinateDescent: keyTable(linearKeys),
    xgboost: table(["XGBoost's name", "Stands for"], aliases.map(alias)),
    owlqn: keyTable(methodKeys("history")),
    train: keyTable(keys(train)),
    cluster: keyTable(keys(cluster)),
    init: keyTable(keys(init)),
    generate: keyTable(keys(generate)),
    lora: keyTable(keys(lora)),
  };
}

const TAGS = ["type", "format"];

/** The `type` or `format` that selects a variant. */
const tagOf = ({ properties }) => (properties.type ?? properties.format)?.const;

/** The keys of some variants. A key that means the same in several is listed once, with the tags of them all. */
function keysIn(mappings) {
  const keys = new Map();
  for (const mapping of mappings) {
    for (const [name, option] of Object.entries(mapping.properties).filter(([key]) => !TAGS.includes(key))) {
      const id = `${name} ${option.description}`;
      if (!keys.has(id)) keys.set(id, { name, option, isRequired: mapping.required?.includes(name), tags: [] });
      keys.get(id).tags.push(tagOf(mapping));
    }
  }
  return [...keys.values()];
}

/** These keys are mappings, which have tables of their own. */
const NESTED = ["initializer", "schedule", "average"];

/** With `scope`, a column of that name lists the variants that have each key. */
function keyTable(keys, scope) {
  const allTags = [...new Set(keys.flatMap(({ tags }) => tags))];
  const describeTags = (tags) => {
    const others = allTags.filter((tag) => !tags.includes(tag));
    if (others.length > 1) return tags.map(code).join(", ");
    return others.length === 0 ? "All" : `All but ${code(others[0])}`;
  };
  const row = ({ name, option, isRequired, tags }) => {
    const meaning = option.description ?? (NESTED.includes(name) && "See below.");
    if (!meaning) throw new Error(`the job's key "${name}" needs a .describe() for its table`);
    const kind = name === "reader" ? "function" : kindOf(option);
    const limit = option.maximum < Number.MAX_SAFE_INTEGER ? `, up to ${option.maximum.toLocaleString("en")}` : "";
    const byDefault = option.default === undefined ? "" : defaultOf(option);
    return [
      code(name),
      ...(scope ? [describeTags(tags)] : []),
      kind + limit,
      isRequired ? "Required" : byDefault,
      meaning,
    ];
  };
  return table(["Key", ...(scope ? [scope] : []), "Takes", "Default", "Meaning"], keys.map(row));
}

/** A row for each type, with its options other than the `common` ones. With `heading`, also its description. */
function typeTable(types, common, heading) {
  const withDefault = ({ name, option }) =>
    sentences(code(name), option.default !== undefined && String(option.default));
  const row = (type) => [
    code(tagOf(type)),
    keysIn([type])
      .filter(({ name }) => !common.includes(name))
      .map(withDefault)
      .join(", "),
    ...(heading ? [type.description ?? type.properties.type.description] : []),
  ];
  return table(["`type`", "Options, with defaults", ...(heading ? [heading] : [])], types.map(row));
}
