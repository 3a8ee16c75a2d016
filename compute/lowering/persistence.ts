// A small loop as one launch, which is called a persistent kernel. If the rows of a batch never read one another's
// states, each group of them can take all its steps without waiting for the rest.

import { Index } from "../graph/indexing.js";
import { apply, type Buffer, type Expression, load, type Load, loadsOf } from "./expression.js";
import { BATCH, COARSENED_COLUMNS, ELEMENT, mapStores, ROW, storesAt, TIME, valuesOf } from "./kernel.js";
import type { Kernel, MapKernel, MatmulKernel, Matrix, ReduceKernel, Store, Target } from "./kernel.js";

/** The kernels of a loop's `body` as one launch, if they can be and `target` expects that to be faster. */
export function makePersistent(body: readonly Kernel[], target: Target): Kernel[] | undefined {
  // The parts of a split sum are not ordered by row.
  if (body.some((kernel) => kernel.kind === "matmul" && kernel.chunk < kernel.k)) return undefined;
  const persistentGroups = target.persistentGroupCounts(body).find((groups) => ownsItsAddresses(body, groups));
  if (!persistentGroups) return undefined;
  const { steps, reverse } = body[0].loop!;
  const loop = { steps, reverse, persistentGroups };
  return body.map((kernel) => ({ ...kernel, loop }));
}

/** What a kernel does for one of `groups` equal runs of its elements, which BATCH then counts. */
export function oneGroupOf(kernel: Kernel, groups: number): MapKernel | ReduceKernel {
  const whole = kernel.kind === "matmul" ? asReduction(kernel) : (kernel as MapKernel | ReduceKernel);
  const size = kernel.size / groups;
  const element = Index.axis(BATCH, groups).times(size).plus(Index.axis(ELEMENT, size));
  return { ...whole, size, stores: storesAt(whole.stores, element) };
}

/** A group has too few rows to repay a tile, so each result is a plain sum. */
function asReduction({ label, size, stores, m, n, k, a, b, precision, isCoarsened }: MatmulKernel): ReduceKernel {
  const first = Index.axis(ELEMENT, size).times(isCoarsened ? COARSENED_COLUMNS : 1);
  const operand = ({ buffer, start, row, depth }: Matrix, place: Index): Expression => {
    const corner = start.substitute({ [BATCH]: first.div(m * n) });
    const value = load(buffer, corner.plus(row.substitute({ [ROW]: place })).plus(depth));
    return precision === "mixed" && buffer.storage !== "f16" ? apply("toHalf", value) : value;
  };
  const left = operand(a, first.div(n).mod(m));
  const sums: Expression[] = [];
  const sumFor = (column = 0): Expression =>
    (sums[column] ??= {
      kind: "reduction",
      reducer: "add",
      body: apply("mul", left, operand(b, first.plus(column).mod(n))),
    });
  const summed = mapStores(stores, (leaf) => (leaf.kind === "matmul" ? sumFor(leaf.column) : leaf));
  return { kind: "reduce", label, size, depth: k, stores: summed };
}

/**
 * Whether each group touches, of what the loop writes, only its own share of any step's slot. An owner follows from
 * the address alone, so a wrong guess at a slot's size can only refuse a loop.
 */
function ownsItsAddresses(body: readonly Kernel[], groups: number): boolean {
  const stores = body.flatMap((kernel) => oneGroupOf(kernel, groups).stores);
  const slots = new Map<Buffer, number>(
    stores.map(({ buffer, index }) => [buffer, Math.abs(index.strideAlong(TIME) || buffer.size)]),
  );
  const isOwn = (access: Store | Load): boolean => {
    const slot = slots.get(access.buffer);
    if (slot === undefined) return true;
    if (slot % groups !== 0 || "lookup" in access) return false;
    return access.index.mod(slot).div(slot / groups).key === Index.axis(BATCH, groups).key;
  };
  return [...stores, ...loadsOf(valuesOf(stores))].every(isOwn);
}
