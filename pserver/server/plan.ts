// Reads and checks trainer 0's plan. Its JSON is only data for the job's own schemas, and its names only label memory
// and errors.

import { z } from "zod";
import { product } from "../../compute/index.js";
import {
  MAX_ROW_SIZE,
  methodSchema,
  ParameterLayout,
  paramOptionsSchema,
  stepRuleOf,
  storesOf,
  tableConfigSchema,
} from "../../optimizers/index.js";
import type { Method, TableConfig } from "../../optimizers/index.js";
import type { JobPlan } from "../../proto/index.js";
import { PreconditionError } from "../../rpc/index.js";
import type { ServerPlan } from "../plan.js";
import { expectWithin } from "./limits.js";

const MAX_PARAMETERS = 1 << 15;
const MAX_DIMENSIONS = 16;
/** Their blocks' norms then fill a message. */
const MAX_WEIGHTS = 2 ** 32;
const MAX_TABLES = 2048;
const MAX_ROWS = 2 ** 32;
const MAX_NAME_LENGTH = 1024;
const MAX_JSON_LENGTH = 1 << 20;

export const expectName = (what: string, name: string): void =>
  expectWithin(`the length of ${what}`, name.length, 0, MAX_NAME_LENGTH);

function parse<Schema extends z.ZodType>(what: string, text: string, schema: Schema): z.output<Schema> {
  expectWithin(`the length of ${what}`, text.length, 0, MAX_JSON_LENGTH);
  try {
    return schema.parse(JSON.parse(text));
  } catch (error) {
    const [{ path, message }] = (error as Partial<z.ZodError>).issues ?? [{ path: [], message: "expected JSON" }];
    throw new PreconditionError(`${[what, ...path].join(".")}: ${message}`);
  }
}

const parameterSchema = z.strictObject({
  name: z.string(),
  shape: z.array(z.unknown()),
  paramOptions: paramOptionsSchema.default({}),
});

function parseParameter(text: string, index: number): ServerPlan["parameters"][number] {
  const { name, shape: sizes, paramOptions } = parse(`parameters.${index}`, text, parameterSchema);
  expectName(`parameters.${index}.name`, name);
  expectWithin(`the dimensions of ${name}`, sizes.length, 0, MAX_DIMENSIONS);
  const shape = sizes.map((size) => (Number.isInteger(size) ? (size as number) : NaN));
  for (const size of [...shape, product(shape)]) expectWithin(`the size of ${name}`, size, 1, MAX_WEIGHTS);
  return { name, shape, paramOptions };
}

function parseTable(text: string, index: number): TableConfig {
  const what = `tables.${index}`;
  const table = parse(what, text, tableConfigSchema);
  const { name, size, rows, capacity, evict, admitAfter, expireAfter } = table;
  expectName(`${what}.name`, name);
  expectWithin(`${what}.size`, size, 1, MAX_ROW_SIZE);
  expectWithin(`${what}.rows`, rows ?? 1, 1, MAX_ROWS);
  if ((rows === undefined) === (capacity === undefined))
    throw new PreconditionError(`${what}: expected rows or a capacity`);
  if (rows && (evict ?? admitAfter ?? expireAfter))
    throw new PreconditionError(`${what}: only a hash table admits and evicts`);
  return table;
}

export function readTables(texts: readonly string[]): TableConfig[] {
  expectWithin("the tables", texts.length, 0, MAX_TABLES);
  return texts.map(parseTable);
}

export function readPlan(plan: JobPlan): { layout: ParameterLayout; method: Method } {
  expectWithin("the parameters", plan.parameters.length, 0, MAX_PARAMETERS);
  const parameters = plan.parameters.map(parseParameter);
  const layout = new ParameterLayout(parameters, readTables(plan.tables));
  expectWithin("the dense weights", layout.size, 0, MAX_WEIGHTS);
  const method = parse("optimizer", plan.optimizer, methodSchema);
  const stores = layout.tables.flatMap((table) => storesOf(table, stepRuleOf(method)));
  if (new Set(stores.map(({ name }) => name)).size < stores.length)
    throw new PreconditionError("two tables have one name");
  return { layout, method };
}
