// What a server holds: a span of the dense weights with its optimizer, and a shard of each table.

import { type Device, type Precision, Variable } from "../../compute/index.js";
import { BlockVector, HostView, LossScale, Optimizer, stepRuleOf, TIME_ZERO } from "../../optimizers/index.js";
import type { Method, ParameterLayout } from "../../optimizers/index.js";
import type { Join } from "../../proto/index.js";
import { ArrayPool, type Span } from "../../util/index.js";
import { LocalTables } from "../tables.js";
import type { WireType } from "../wire.js";
import { readPlan } from "./plan.js";

export interface ShardState {
  readonly device: Device;
  readonly layout: ParameterLayout;
  readonly span: Span;
  readonly slices: number;
  readonly wire: WireType;
  /** For pieces that wait for their turn, or are being sent. */
  readonly pool: ArrayPool;
  readonly weights: HostView;
  readonly gradients: HostView;
  readonly lossScale: LossScale;
  readonly method: Method;
  /** For a plan that is fragmented: 1 for each block that takes the step. */
  readonly mask?: Variable;
  readonly optimizer: Optimizer;
  readonly tables: LocalTables;
}

/** Allocates what trainer 0's plan gives this server. */
export async function allocateShard(device: Device, { plan, shard: index, shards: count }: Join): Promise<ShardState> {
  const { seed, earlierSteps, isStream, slices, mixedPrecision, bf16 } = plan!;
  const scheduleStart = plan!.scheduleStart ?? TIME_ZERO;
  const { layout, method } = readPlan(plan!);
  const span = layout.shard(index, count);
  const options = stepRuleOf(method);
  const precision: Precision = mixedPrecision ? "mixed" : "f32";
  const weights = await BlockVector.allocate(device, layout, span);
  const gradients = await weights.zerosLike();
  const lossScale = await LossScale.allocate(device, precision);
  const mask = plan!.isFragmented ? new Variable([Math.max(1, layout.blocks), 1]) : undefined;
  if (mask) await device.allocate([mask]);
  return {
    device,
    layout,
    span,
    slices,
    wire: bf16 ? "bf16" : "f32",
    pool: new ArrayPool(),
    weights: new HostView(weights),
    gradients: new HostView(gradients),
    lossScale,
    method,
    mask,
    optimizer: await Optimizer.compile(options, { layout, weights, gradients, lossScale, mask }, scheduleStart),
    tables: await LocalTables.create(
      device,
      layout.tables,
      { optimizer: options, seed, earlierSteps, scheduleStart, isStream },
      { index, count },
    ),
  };
}
