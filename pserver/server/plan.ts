// Checks a request to join and trainer 0's plan in it, and estimates the memory, before any is allocated. The plan's
// JSON is only data for the job's own schemas, and its names only label memory and errors.

import { totalmem } from "node:os";
import { z } from "zod";
import { type Device, product } from "../../compute/index.js";
import {
  bytesOf,
  createRule,
  isQuasiNewton,
  MAX_ROW_SIZE,
  methodSchema,
  ParameterLayout,
  paramOptionsSchema,
  slotsOf,
  stepRuleOf,
  storesOf,
  tableShapeSchema,
} from "../../optimizers/index.js";
import type { Method, TableShape } from "../../optimizers/index.js";
import type { JobPlan, Join } from "../../proto/index.js";
import { PreconditionError } from "../../rpc/index.js";
import { formatBytes } from "../../util/index.js";
import type { ServerPlan } from "../plan.js";
import { expectWithin, MAX_SECONDS, MAX_TRAINERS } from "./limits.js";

const MAX_PARAMETERS = 1 << 15;
const MAX_DIMENSIONS = 16;
/** Their blocks' norms then fill a message. */
const MAX_WEIGHTS = 2 ** 32;
const MAX_TABLES = 2048;
const MAX_ROWS = 2 ** 32;
const MAX_SLICES = 1 << 20;
const MAX_NAME_LENGTH = 1024;
const MAX_JSON_LENGTH = 1 << 20;

const expectName = (what: string, name: string): void =>
  expectWithin(`the length of ${what}`, name.length, 0, MAX_NAME_LENGTH);

function expectSeconds(what: string, seconds: number): void {
  if (!(seconds > 0 && seconds <= MAX_SECONDS))
    throw new PreconditionError(`${what}: expected above 0 and at most ${MAX_SECONDS} s, found ${seconds}`);
}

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

function parseTable(text: string, index: number): TableShape {
  const what = `tables.${index}`;
  const table = parse(what, text, tableShapeSchema);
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

export function readPlan(plan: JobPlan): { layout: ParameterLayout; method: Method } {
  expectWithin("the parameters", plan.parameters.length, 0, MAX_PARAMETERS);
  expectWithin("the tables", plan.tables.length, 0, MAX_TABLES);
  const parameters = plan.parameters.map(parseParameter);
  const layout = new ParameterLayout(parameters, plan.tables.map(parseTable));
  expectWithin("the dense weights", layout.size, 0, MAX_WEIGHTS);
  const method = parse("optimizer", plan.optimizer, methodSchema);
  const stores = layout.tables.flatMap((table) => storesOf(table, stepRuleOf(method)));
  if (new Set(stores.map(({ name }) => name)).size < stores.length)
    throw new PreconditionError("two tables have one name");
  return { layout, method };
}

/** The bytes that a server allocates for a plan: `stores` and `dense` on its device, and `host` beside that. */
export interface Footprint {
  readonly dense: number;
  readonly host: number;
  readonly stores: readonly { readonly name: string; readonly bytes: number }[];
  readonly total: number;
}

export function estimateFootprint({ plan, trainers, shard: index, shards: count }: Join): Footprint {
  const { layout, method } = readPlan(plan!);
  const rule = stepRuleOf(method);
  const vectorBytes = 4 * layout.shard(index, count).size;
  // The weights and the gradient; and beside a history, the accepted and trial weights and the trial's gradient.
  const dense = vectorBytes * (2 + createRule(rule, layout.parameters).slots.length);
  const host = vectorBytes * (plan!.lag ? trainers : isQuasiNewton(method) ? 3 + slotsOf(method).length : 0);
  const stores = layout.tables
    .flatMap((table) => storesOf(table, rule))
    .map((store) => ({ name: store.name, bytes: bytesOf(store, { index, count }) }));
  return { dense, host, stores, total: stores.reduce((sum, { bytes }) => sum + bytes, dense + host) };
}

type DeviceLimits = Pick<Device, "hostView" | "maxBufferBytes">;

/** A GPU's memory cannot be queried, so there it is the allocation that fails, and names the parameter. */
function expectMemory({ dense, host, stores, total }: Footprint, device: DeviceLimits): void {
  const memory = Math.min(totalmem(), process.constrainedMemory() || Infinity);
  const refuse = (what: string, bytes: number, holder: string, max: number): never => {
    throw new PreconditionError(
      `the plan needs ${formatBytes(bytes)} here for ${what}, but ${holder} has ${formatBytes(max)}; use more servers`,
    );
  };
  if (host > memory) refuse("its history or its trainers' gradients", host, "this machine", memory);
  if (!device.hostView) return;
  if (dense > device.maxBufferBytes)
    refuse("its weights and their state", dense, "the CPU back end", device.maxBufferBytes);
  const [largest] = stores.toSorted((a, b) => b.bytes - a.bytes);
  if (total > memory)
    refuse(largest ? `its tables, the largest being ${largest.name}` : "its weights", total, "this machine", memory);
}

function expectValid(join: Join, device: DeviceLimits): void {
  const { job, trainer, trainers, shard, shards, timeoutSeconds, generation, plan } = join;
  expectName("the job's digest", job);
  expectWithin("the trainers", trainers, 1, MAX_TRAINERS);
  expectWithin("the trainer", trainer, 0, trainers - 1);
  expectWithin("the servers", shards, 1, MAX_TRAINERS);
  expectWithin("the server", shard, 0, shards - 1);
  expectWithin("the generation", generation, 0);
  expectSeconds("the timeout", timeoutSeconds);
  if (trainer > 0) return;
  if (!plan) throw new PreconditionError("trainer 0 must bring a plan");
  expectWithin("the slices", plan.slices, 1, MAX_SLICES);
  for (const key of ["step", "pass", "batch", "earlierSteps"] as const) expectWithin(`the plan's ${key}`, plan[key], 0);
  for (const key of ["step", "pass"] as const)
    expectWithin(`the schedule's first ${key}`, plan.scheduleStart?.[key] ?? 0, Number.MIN_SAFE_INTEGER, plan[key]);
  expectWithin("the seed", plan.seed, Number.MIN_SAFE_INTEGER);
  if (plan.recovery) {
    const { recovery } = plan;
    for (const key of ["job", "run"] as const) expectName(`recovery.${key}`, recovery[key]);
    expectWithin("the fewest trainers", recovery.minTrainers, 0, MAX_TRAINERS);
    expectSeconds("the recovery's timeout", recovery.timeoutSeconds);
  }
  expectMemory(estimateFootprint(join), device);
}

/** Why no server with this device could take the request, whatever else it is doing. */
export function checkJoin(join: Join, device: DeviceLimits): PreconditionError | undefined {
  try {
    expectValid(join, device);
    return undefined;
  } catch (error) {
    return new PreconditionError((error as Error).message);
  }
}
