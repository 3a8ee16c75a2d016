// A kernel's description, FLOPs and memory traffic, for profiles.

import { BACKWARD } from "../graph/autodiff.js";
import { bytesPerElement } from "../graph/operations.js";
import { byteLength, loadsOf } from "./expression.js";
import { buffersOf, type Kernel, loadsAlongDepth, matricesIn, spansDepth, valuesOf } from "./kernel.js";
import type { Launch } from "./launches.js";

export interface KernelSummary {
  /** The label of what it writes, which is mostly a layer's name. */
  readonly layer: string;
  readonly isBackward: boolean;
  readonly kind: string;
  readonly description: string;
  /** Only matmuls count. */
  readonly flops: number;
  /** The minimum memory traffic. */
  readonly bytes: number;
}

export interface KernelTiming extends KernelSummary {
  /** From the start of the first kernel. */
  readonly startMs: number;
  readonly ms: number;
}

/** Kernels that are started together have one time, and so one summary. */
export function summarize(launch: Launch): KernelSummary {
  const parts = launch.map((kernel) => ({
    layer: kernel.label.replace(BACKWARD, ""),
    kind: kernel.kind,
    ...workOf(kernel),
  }));
  const isBackward = launch.some(({ label }) => label.endsWith(BACKWARD));
  const listed = (key: "layer" | "kind"): string =>
    [...new Set(parts.map((part) => part[key]))].filter(Boolean).join(", ");
  const [{ loop }] = launch;
  const steps = loop?.persistentGroups ? loop.steps : 1;
  const summed = (key: "flops" | "bytes"): number => steps * parts.reduce((sum, part) => sum + part[key], 0);
  const description = (steps > 1 ? `${steps} steps of ` : "") + parts.map((part) => part.description).join("; ");
  return {
    layer: listed("layer"),
    isBackward,
    kind: listed("kind"),
    description,
    flops: summed("flops"),
    bytes: summed("bytes"),
  };
}

function workOf(kernel: Kernel): Pick<KernelSummary, "description" | "flops" | "bytes"> {
  const { kind, size } = kernel;
  switch (kind) {
    case "map":
      return { description: `${size}`, flops: 0, bytes: trafficOf(kernel) };
    case "reduce":
      return { description: `${size} of ${kernel.depth}`, flops: 0, bytes: trafficOf(kernel, kernel.depth) };
    case "matmul": {
      const { batch, m, n, k, scales } = kernel;
      const parts = Math.ceil(k / kernel.chunk);
      const how = `${parts > 1 ? ` in ${parts} parts` : ""}${scales ? ", from f16 halves" : ""}`;
      const description = `${batch > 1 ? `${batch} of ` : ""}${m} × ${n} × ${k}${how}`;
      const bytes = trafficOf(kernel, 1, [batch * m * k, batch * n * k]);
      return { description, flops: 2 * batch * m * n * k, bytes };
    }
    case "attention": {
      const { batch, m, n, k, width, scores, values, triangle } = kernel;
      const description = `${batch} of ${m} × ${n} × ${k}${triangle ? ", causal" : ""}`;
      const flops = (triangle ? 1 : 2) * batch * m * n * (scores.length * k + values.length * width);
      const operandSizes = [
        ...scores.flatMap(() => [batch * m * k, batch * n * k]),
        ...values.map(() => batch * n * width),
      ];
      const bytes = trafficOf(kernel, 1, operandSizes);
      return { description, flops, bytes };
    }
  }
}

/** Each buffer counts once if it is read and once if it is written, and for no more than its accesses can reach. */
function trafficOf(kernel: Kernel, depth = 1, operandSizes: readonly number[] = []): number {
  const alongDepth = new Set(loadsAlongDepth(kernel.stores));
  const operands = matricesIn(kernel).map(({ buffer }, i) => ({ buffer, count: operandSizes[i] ?? buffer.size }));
  const loads = loadsOf(valuesOf(kernel.stores)).map((read) => {
    const region = read.lookup ? Infinity : read.index.max - read.index.min + 1;
    return { buffer: read.buffer, count: Math.min(region, kernel.size * (alongDepth.has(read) ? depth : 1)) };
  });
  const stores = kernel.stores.map((store) => ({
    buffer: store.buffer,
    count: kernel.size * (spansDepth(store) ? depth : 1),
  }));
  let bytes = 0;
  for (const buffer of buffersOf(kernel)) {
    for (const accesses of [[...operands, ...loads], stores]) {
      const count = accesses.reduce((sum, access) => sum + (access.buffer === buffer ? access.count : 0), 0);
      bytes += Math.min(byteLength(buffer), count * bytesPerElement[buffer.storage]);
    }
  }
  return bytes;
}
