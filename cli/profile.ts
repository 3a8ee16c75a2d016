// A step's profile as tables for people.

import type { KernelTiming, Peak } from "../compute/index.js";
import type { Profile } from "../job/index.js";
import type { PhaseTimes } from "../util/index.js";
import { formatNumber } from "./output.js";
import { table } from "./status-tables.js";

type Tallied = KernelTiming & { readonly runs: number };

const percent = (share: number): string => `${(100 * share).toFixed(1)}%`;

/** The phases that took any time, the longest first. */
function sharesOf(phases: PhaseTimes): { phase: string; ms: number; share: string }[] {
  const taken = Object.entries(phases).filter(([, ms]) => ms > 0);
  const total = taken.reduce((sum, [, ms]) => sum + ms, 0);
  return taken.sort(([, a], [, b]) => b - a).map(([phase, ms]) => ({ phase, ms, share: percent(ms / total) }));
}

export const formatPhases = (phases: PhaseTimes): string =>
  sharesOf(phases)
    .map(({ phase, share }) => `${phase} ${share}`)
    .join(", ");

/** Of whichever limit the kernel comes nearer to. A GPU's clock may be too coarse to give a short kernel any time. */
function shareOfPeak({ flops, bytes, ms, runs }: Tallied, peak: Peak): string {
  // A raw shader does not say what it moves.
  if (ms === 0 || bytes === 0) return "-";
  const arithmetic = flops / peak.flopsPerSecond;
  const memory = bytes / peak.bytesPerSecond;
  return `${percent((1000 * runs * Math.max(arithmetic, memory)) / ms)} ${arithmetic > memory ? "arithmetic" : "memory"}`;
}

/** A recurrent layer runs the same kernels for each token. Those that are alike become one, with all their time. */
function tally(kernels: readonly KernelTiming[]): Tallied[] {
  const alike = new Map<string, Tallied>();
  for (const kernel of kernels) {
    const key = JSON.stringify([kernel.layer, kernel.kind, kernel.description, kernel.bytes]);
    const { runs, ms } = alike.get(key) ?? { runs: 0, ms: 0 };
    alike.set(key, { ...kernel, runs: runs + 1, ms: ms + kernel.ms });
  }
  return [...alike.values()];
}

export function formatProfile({ phases, kernels, peak }: Omit<Profile, "timeline">): string {
  const total = kernels.reduce((sum, { ms }) => sum + ms, 0);
  const rows = tally(kernels)
    .sort((a, b) => b.ms - a.ms)
    .map((kernel) => {
      const { layer, kind, description, runs, ms } = kernel;
      return [layer, kind, runs, formatNumber(ms), percent(ms / (total || 1)), shareOfPeak(kernel, peak), description];
    });
  return [
    table(["Layer", "Kernel", "Runs", "ms", "Share", "Of peak", "Computes"], rows) ||
      "No kernel was timed: a GPU needs timestamp queries for that",
    `The device's peak: ${formatNumber(peak.flopsPerSecond / 1e12)} TFLOP/s, ${formatNumber(peak.bytesPerSecond / 1e9)} GB/s`,
    table(
      ["Phase", "ms", "Share"],
      sharesOf(phases).map(({ phase, ms, share }) => [phase, formatNumber(ms), share]),
    ),
  ].join("\n\n");
}
