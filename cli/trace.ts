// A profile in Chrome's trace event format, which Perfetto opens.

import type { Profile, TimeSpan } from "../job/index.js";

type Slice = TimeSpan & { readonly name: string; readonly args?: object };

/** Viewers round to nanoseconds, and drop a slice that then overlaps the next. So both edges are rounded here. */
const nanoseconds = (ms: number): number => Math.round(ms * 1e6);

function trackEvents(track: string, slices: readonly Slice[], tid: number): object[] {
  if (slices.length === 0) return [];
  const events = slices.map(({ name, args, startMs, ms }) => {
    const [start, end] = [startMs, startMs + ms].map(nanoseconds);
    return { ph: "X", pid: 1, tid, name, ts: start / 1000, dur: (end - start) / 1000, args };
  });
  return [{ ph: "M", pid: 1, tid, name: "thread_name", args: { name: track } }, ...events];
}

export function formatTrace({ timeline, kernels, peak }: Profile): string {
  const tracks: Record<string, Slice[]> = {
    Steps: timeline.steps.map((step, i) => ({ ...step, name: `step ${i + 1}` })),
    Phases: timeline.stretches.map((stretch) => ({ ...stretch, name: stretch.phase })),
    "Kernels of one step": kernels.map(({ startMs, ms, ...args }) => ({
      startMs,
      ms,
      name: `${args.layer}: ${args.kind}`,
      args,
    })),
  };
  const traceEvents = [
    { ph: "M", pid: 1, name: "process_name", args: { name: "trainer 0" } },
    ...Object.entries(tracks).flatMap(([track, slices], i) => trackEvents(track, slices, i + 2)),
  ];
  return `${JSON.stringify({ traceEvents, displayTimeUnit: "ms", otherData: { version: 1, peak } })}\n`;
}
