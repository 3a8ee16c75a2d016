// Estimates the memory that a plan needs on one server, before any is allocated.

import { type Device, hostMemoryBytes } from "../../compute/index.js";
import { bytesOf, createRule, isQuasiNewton, slotsOf, stepRuleOf, storesOf } from "../../optimizers/index.js";
import type { Join } from "../../proto/index.js";
import { PreconditionError } from "../../rpc/index.js";
import { formatBytes } from "../../util/index.js";
import { readPlan } from "./plan.js";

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

export type DeviceLimits = Pick<Device, "hostView" | "maxBufferBytes">;

/** A GPU's memory cannot be queried, so there it is the allocation that fails, and names the parameter. */
export function expectMemory({ dense, host, stores, total }: Footprint, device: DeviceLimits): void {
  const memory = hostMemoryBytes();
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
