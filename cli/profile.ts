// A step's profile as tables for people.

import type { KernelTiming, Peak } from "../compute/index.js";
import type { Bottleneck, Profile } from "../job/index.js";
import type { PhaseTimes } from "../util/index.js";
import { formatPercent } from "../util/index.js";
import { formatNumber } from "./output.js";
import { formatTable } from "./table.js";

type KernelTotal = KernelTiming & { readonly runs: number };

/** The phases that took any time, the longest first. */
function phaseShares(phases: PhaseTimes): { phase: string; ms: number; share: string }[] {
  const taken = Object.entries(phases).filter(([, ms]) => ms > 0);
  const total = taken.reduce((sum, [, ms]) => sum + ms, 0);
  return taken.sort(([, a], [, b]) => b - a).map(([phase, ms]) => ({ phase, ms, share: formatPercent(ms / total) }));
}

export const formatPhases = (phases: PhaseTimes): string =>
  phaseShares(phases)
    .map(({ phase, share }) => `${phase} ${share}`)
    .join(", ");

const ADVICE: Readonly<Record<Bottleneck["limit"], string>> = {
  compute: "Computing limits it, so more trainers should pay if each has a device of its own",
  wire: "Transfers limit it; try a larger batch. Over a network, wire: bf16 halves them, and for a model with no sparse table mode: localSgd makes them rare",
  server: "A server limits it; try more servers, with cores of their own",
};
const NO_ONE_CAUSE = "None takes half of the step, so more machines will gain little; try a larger batch";

/** A bottleneck's `wire` leaves out the servers' time, unlike the phase of that name, so it is printed as `transfers`. */
export function formatBottleneck({ limit, ...ms }: Bottleneck): string {
  const { compute, wire, server } = ms;
  const parts = Object.entries({ computing: compute, transfers: wire, servers: server });
  const advice = 2 * ms[limit] >= compute + wire + server ? ADVICE[limit] : NO_ONE_CAUSE;
  return `By cause: ${parts.map(([part, value]) => `${part} ${formatNumber(value)} ms`).join(", ")}. ${advice}`;
}

/** The share of peak arithmetic or peak bandwidth, whichever is higher. A GPU's clock may be too coarse to give a short kernel any time. */
function shareOfPeak({ flops, bytes, ms, runs }: KernelTotal, peak: Peak): string {
  // A raw shader reports no bytes.
  if (ms === 0 || bytes === 0) return "-";
  const arithmetic = flops / peak.flopsPerSecond;
  const memory = bytes / peak.bytesPerSecond;
  return `${formatPercent((1000 * runs * Math.max(arithmetic, memory)) / ms)} ${arithmetic > memory ? "arithmetic" : "memory"}`;
}

/** Equal kernels become one row, with their total time: those of each token, and those of each repeat of a block. */
function sumByKernel(kernels: readonly KernelTiming[]): KernelTotal[] {
  const totals = new Map<string, KernelTotal>();
  for (const kernel of kernels) {
    // A repeat's number is a whole part of a layer's name, as in `stack.3.attend`.
    const layer = [...new Set(kernel.layer.replaceAll(/(?<=\.)\d+(?=\.)/g, "*").split(", "))].join(", ");
    const key = JSON.stringify([layer, kernel.isBackward, kernel.kind, kernel.description, kernel.bytes, kernel.flops]);
    const { runs, ms } = totals.get(key) ?? { runs: 0, ms: 0 };
    totals.set(key, { ...kernel, layer, runs: runs + 1, ms: ms + kernel.ms });
  }
  return [...totals.values()];
}

export function formatProfile({ phases, kernels, peak }: Omit<Profile, "timeline">): string {
  const total = kernels.reduce((sum, { ms }) => sum + ms, 0);
  const rows = sumByKernel(kernels)
    .sort((a, b) => b.ms - a.ms)
    .map((kernel) => {
      const { layer, kind, description, runs, ms } = kernel;
      return [
        layer,
        kernel.isBackward ? `${kind}, backward` : kind,
        runs,
        formatNumber(ms),
        formatPercent(ms / (total || 1)),
        shareOfPeak(kernel, peak),
        description,
      ];
    });
  return [
    formatTable(["Layer", "Kernel", "Runs", "ms", "Share", "Of peak", "Computes"], rows) ||
      "No kernel was timed: a GPU needs timestamp queries for that",
    `The device's peak: ${formatNumber(peak.flopsPerSecond / 1e12)} TFLOP/s, ${formatNumber(peak.bytesPerSecond / 1e9)} GB/s`,
    formatTable(
      ["Phase", "ms", "Share"],
      phaseShares(phases).map(({ phase, ms, share }) => [phase, formatNumber(ms), share]),
    ),
  ].join("\n\n");
}
