// Makes seeded rows that fit a job's inputs.

import { Random } from "../compute/index.js";
import { UsageError } from "../files/index.js";
import type { Constraint } from "../gradientmachine/index.js";
import { findViolations } from "./constraints.js";
import { createStores } from "./encode.js";
import { type Encoding, typeOf } from "./inputs/index.js";
import { limits } from "./limits.js";
import type { DataSpec } from "./spec.js";
import { finishRows, rowBytesOf, type Rows } from "./store.js";

export function assumeEncoding({ inputs }: DataSpec): Encoding {
  const entries = Object.entries(inputs).map(([name, options]) => [
    name,
    typeOf(options).encodingFromOptions({ name, options }),
  ]);
  return Object.fromEntries(entries) as Encoding;
}

export function randomRows(
  spec: DataSpec,
  encoding: Encoding,
  { rows: count, skew }: { rows: number; skew?: number },
  seed: number,
  constraints: readonly Constraint[],
): Rows {
  const stores = createStores(spec, encoding);
  const rowBytes = rowBytesOf(stores);
  if (count * rowBytes > limits.randomDataBytes) {
    throw new UsageError(
      `data.rows: ${count} rows of ${rowBytes} bytes exceed the limit of ${limits.randomDataBytes / 2 ** 30} GiB held in memory; ` +
        "use fewer rows or columns, dtype: uint8, or a lower maxLength",
    );
  }
  for (const [name, store] of Object.entries(stores)) {
    const values = store.add(store.rowSize, count);
    const input = { name, options: spec.inputs[name] };
    typeOf(encoding[name]).randomize!(values, encoding[name], new Random(seed, "data", name), input, skew);
    for (const range of constraints) {
      if (range.input !== name || !("atLeast" in range)) continue;
      values.forEach((value, i) => (values[i] = Math.min(Math.max(value, range.atLeast), range.atMost ?? Infinity)));
    }
  }
  const rows = finishRows(stores, count);
  for (const { input, expected, found } of findViolations(rows, constraints))
    throw new UsageError(`inputs.${input}: the model expects ${expected}, but the random data has ${found}`);
  return rows;
}
