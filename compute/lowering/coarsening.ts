// Thread coarsening: reshapes a kernel to fewer, larger elements. A kernel over [rows, gates, width] becomes one over
// [rows, width], in which each element computes all its gates: those of an LSTM's cell, a row's few classes, or the
// neighbouring pixels of a stencil. That leaves fewer threads, so it must save a launch or many loads.

import { gcd, range } from "../arithmetic.js";
import { Index } from "../graph/indexing.js";
import { loadsOf } from "./expression.js";
import { ELEMENT, elementRun, COARSENED_COLUMNS, mapStores, ROW, storesAt, valuesOf } from "./kernel.js";
import type { Kernel, MatmulKernel, Store, Target } from "./kernel.js";

const MAX_GATES = 4;
const MAX_CLASSES = 16;
/** Up to this many elements, a kernel takes no longer than its launch. */
const TINY = 1 << 15;

/** The variants of `kernel` that compute several outputs in each element, so that it has as few elements as `small`. */
export function coarsenTo(small: Kernel, kernel: Kernel, { isLaunchBound }: Target): Kernel[] {
  const gates = kernel.size / small.size;
  if (gates <= 1 || !Number.isInteger(gates)) return [kernel];
  const hasGates = kernel.loop !== undefined && gates <= MAX_GATES;
  if (kernel.kind === "matmul") return isLaunchBound && hasGates ? coarsenMatmul(kernel, gates) : [];
  if (kernel.kind !== "map") return [];
  // The CPU stores neighbouring elements side by side, so a width of 1 is not for it.
  const width = gcd(elementRun(small), elementRun(kernel));
  const widths = [
    ...(hasGates && width > 1 ? [width] : []),
    ...(isLaunchBound && gates <= MAX_CLASSES && kernel.size <= TINY ? [1] : []),
  ];
  return widths.map((one) => ({ ...kernel, size: small.size, stores: storesByGate(kernel, gates, one).flat() }));
}

/** A stencil's element must make at most this share of the loads that its pixels would make apart. */
const STENCIL_LOADS = 0.7;

/** A large map over overlapping windows, such as a depthwise convolution, with several pixels in each element. */
export function coarsenStencil(kernel: Kernel, { stencilPixels }: Target): Kernel {
  if (kernel.kind !== "map" || kernel.size <= TINY || stencilPixels.length === 0) return kernel;
  const loads = distinctLoads(kernel.stores, kernel.size);
  const channels = elementRun(kernel);
  if (loads < 9 || channels < 4) return kernel;
  for (const pixels of stencilPixels.filter((count) => kernel.size % (count * channels) === 0)) {
    const stores = storesByGate(kernel, pixels, channels).flat();
    if (distinctLoads(stores, kernel.size) <= STENCIL_LOADS * pixels * loads)
      return { ...kernel, size: kernel.size / pixels, stores };
  }
  return kernel;
}

/** Counts only loads that span over an eighth of `size`: a weight's or a channel's few values cost little. */
function distinctLoads(stores: readonly Store[], size: number): number {
  const loads = loadsOf(valuesOf(stores)).filter(({ index }) => 8 * (index.max - index.min) > size);
  const buffers = loads.map(({ buffer }) => buffer);
  return new Set(loads.map(({ buffer, index, lookup }, i) => (lookup ? i : `${buffers.indexOf(buffer)} ${index.key}`)))
    .size;
}

function storesByGate({ size, stores }: Kernel, gates: number, width: number): Store[][] {
  const element = Index.axis(ELEMENT, size / gates);
  const first = element
    .div(width)
    .times(gates * width)
    .plus(element.mod(width));
  return range(gates).map((gate) => storesAt(stores, first.plus(gate * width)));
}

/** Takes the columns in another order, in which an element's gates are neighbours. The last gate fills any gap. */
function coarsenMatmul(kernel: MatmulKernel, gates: number): MatmulKernel[] {
  const width = kernel.n / gates;
  if (kernel.isCoarsened || kernel.chunk < kernel.k || !Number.isInteger(width)) return [];
  const n = COARSENED_COLUMNS * width;
  const column = Index.axis(ROW, n);
  const before = column.mod(COARSENED_COLUMNS).clamp(gates).times(width).plus(column.div(COARSENED_COLUMNS));
  const stores = storesByGate(kernel, gates, width).flatMap((ofGate, gate) => {
    const matmul = { kind: "matmul", column: gate } as const;
    return mapStores(ofGate, (leaf) => (leaf.kind === "matmul" ? matmul : leaf));
  });
  const b = { ...kernel.b, row: kernel.b.row.substitute({ [ROW]: before }) };
  return [{ ...kernel, size: kernel.size / gates, n, b, stores, isCoarsened: true }];
}
