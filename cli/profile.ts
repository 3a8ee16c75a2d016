// A step's profile as tables for people.

import type { KernelTiming, Peak } from "../compute/index.js";
import type { PhaseTimes } from "../pserver/index.js";
import type { Profile } from "../trainer/index.js";
import { formatNumber } from "./output.js";
import { table } from "./status-tables.js";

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
function shareOfPeak({ flops, bytes, ms }: KernelTiming, peak: Peak): string {
  if (ms === 0) return "-";
  const [arithmetic, memory] = [flops / peak.flopsPerSecond, bytes / peak.bytesPerSecond];
  return `${percent((1000 * Math.max(arithmetic, memory)) / ms)} ${arithmetic > memory ? "arithmetic" : "memory"}`;
}

export function formatProfile({ phases, kernels, peak }: Omit<Profile, "timeline">): string {
  const total = kernels.reduce((sum, { ms }) => sum + ms, 0);
  const rows = kernels
    .toSorted((a, b) => b.ms - a.ms)
    .map((kernel) => {
      const { layer, kind, description, ms } = kernel;
      return [layer, kind, formatNumber(ms), percent(ms / (total || 1)), shareOfPeak(kernel, peak), description];
    });
  return [
    table(["Layer", "Kernel", "ms", "Share", "Of peak", "Computes"], rows),
    `The device's peak: ${formatNumber(peak.flopsPerSecond / 1e12)} TFLOP/s, ${formatNumber(peak.bytesPerSecond / 1e9)} GB/s`,
    table(
      ["Phase", "ms", "Share"],
      sharesOf(phases).map(({ phase, ms, share }) => [phase, formatNumber(ms), share]),
    ),
  ]
    .filter(Boolean)
    .join("\n\n");
}
