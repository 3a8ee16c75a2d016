// Generates the public type `Job` from job.schema.json, so that users' compilers need no zod.
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { compile } from "json-schema-to-typescript";
import { readJson, root } from "./tools.mjs";

/** The keys that hold code, which JSON Schema cannot describe. `defineLayer` and `defineCost` fill in `code`. */
const CODE_TYPES = {
  reader:
    "(file: string, stream: { position: unknown; mark(position: unknown): void; signal: AbortSignal }) => unknown",
  code: "(...args: never[]) => unknown",
};

/** The parts of the job's schema that become named types, each with its description. */
function namedSchemas(job) {
  const { data, inputs, layers, cost, evaluators, optimizer, blocks } = job.properties;
  const resolve = ({ $ref }) => job.definitions[$ref.split("/").at(-1)];
  const optimizers = job.definitions.optimizer.oneOf;
  const solvers = optimizer.oneOf.slice(optimizers.length);
  return {
    Job: [job, "What a job file holds. docs/jobs.md describes each key."],
    DataOptions: [data, "The data files, and their format."],
    InputOptions: [inputs.additionalProperties, "An input of the model, and the columns that it reads."],
    LayerOptions: [resolve(layers).additionalProperties, "An entry of `layers`."],
    Activation: [job.definitions.activation, "The function that is applied to a layer's output."],
    CostOptions: [cost.anyOf[0], "The job's `cost`, or one of a list of them."],
    EvaluatorOptions: [evaluators.items, "An entry of `evaluators`. A type alone stands for its defaults."],
    OptimizerOptions: [{ oneOf: optimizers }, "An optimizer that updates after each batch, which a solver does not."],
    SolverOptions: [{ oneOf: solvers }, "A solver, which updates once in a pass."],
    ScheduleOptions: [optimizers[0].properties.schedule, "How the learning rate changes."],
    AverageOptions: [optimizers[0].properties.average, "A running average of the weights."],
    JsonValue: [resolve(blocks.additionalProperties.properties.defaults.additionalProperties), "Plain data."],
  };
}

/** Equal for schemas that differ only in their documentation, or in the name by which they refer to themselves. */
const identify = (schema) =>
  JSON.stringify(schema, (key, value) => (["description", "default", "$ref"].includes(key) ? undefined : value));

export async function generateJobTypes() {
  const job = readJson("job.schema.json");
  const named = namedSchemas(job);
  job.properties.optimizer = { oneOf: [named.OptimizerOptions[0], named.SolverOptions[0]] };
  const names = new Map(Object.entries(named).map(([name, [schema]]) => [identify(schema), name]));
  names.set(identify({}), "unknown");

  /** A copy of `schema` with its defaults documented, and with the names of the parts that have one. */
  function simplify(schema, key, isRoot = false) {
    const reference = schema.$ref ?? schema.allOf?.[0].$ref;
    const { definitions: _, title: __, ...part } = { ...job.definitions[reference?.split("/").at(-1)], ...schema };
    if (reference) for (const keyword of ["$ref", "allOf"]) delete part[keyword];
    const stated = typeof part.default === "object" || part.default === undefined ? "" : JSON.stringify(part.default);
    const description = [part.description, stated && `Default: \`${stated}\`.`].filter(Boolean).join(" ");
    const tsType = isRoot ? undefined : (CODE_TYPES[key] ?? names.get(identify(part)));
    if (tsType) return { tsType, description };
    if (part.items?.length === 2) {
      const item = part.items[0].anyOf ? "number | null" : "number";
      return { tsType: `readonly [${item}, ${item}]`, description };
    }

    for (const keyword of ["oneOf", "anyOf", "items", "additionalProperties"]) {
      const inner = part[keyword];
      if (typeof inner === "object")
        part[keyword] = Array.isArray(inner) ? inner.map((x) => simplify(x)) : simplify(inner);
    }
    if (part.properties) {
      const entries = Object.entries(part.properties).map(([name, inner]) => [name, simplify(inner, name)]);
      part.properties = Object.fromEntries(entries);
      // A member of a union can have no comment, so its `type` takes the description.
      if (part.properties.type?.const) part.properties.type.description ||= description;
    }
    // A list that must not be empty would become a tuple type, which no `string[]` fits.
    if (!Array.isArray(part.items)) for (const keyword of ["minItems", "maxItems"]) delete part[keyword];
    // The pattern of a mapping's keys is beyond TypeScript.
    delete part.propertyNames;
    return { ...part, description };
  }

  const types = await Promise.all(
    Object.entries(named).map(([name, [schema, description]]) =>
      compile({ ...simplify(schema, name, true), description }, name, { bannerComment: "", format: false }),
    ),
  );
  mkdirSync(join(root, "api/generated"), { recursive: true });
  writeFileSync(join(root, "api/generated/job.ts"), `// Written by scripts/job-types.mjs.\n\n${types.join("\n")}`);
}
