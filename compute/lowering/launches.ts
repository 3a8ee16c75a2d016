// Groups independent kernels into launches, and orders those.

import { range } from "../arithmetic.js";
import { Variable } from "../graph/tensor.js";
import { type Buffer, byteLength } from "./expression.js";
import { followsMatmul, type Kernel, readsOf, type Store, storesTo, type Target } from "./kernel.js";
import { overlap, type Region, regionOf } from "./region.js";

/**
 * Kernels that are started together. They all belong to one loop, or to none. They are independent, unless they are a
 * persistent loop's, or a matmul and the reduction that follows it.
 */
export type Launch = readonly Kernel[];

/** A kernel that starts sooner holds its memory for longer, so it moves ahead by at most this many launches. */
const LOOK_BACK = 8;
/** A kernel that fills a temporary of this many bytes moves ahead by at most one launch. */
const LARGE_BYTES = 1 << 23;

interface Footprint {
  readonly kernel: Kernel;
  readonly reads: ReadonlySet<Buffer>;
  readonly writes: readonly Region[];
}

/** Each kernel joins the earliest launch that can take it, after those that it depends on. */
export function groupLaunches(kernels: readonly Kernel[], target: Target): Launch[] {
  const launches: Footprint[][] = [];
  const kernelsOf = (launch: readonly Footprint[]): Kernel[] => launch.map(({ kernel }) => kernel);
  for (const [i, next] of kernels.map(footprintOf).entries()) {
    const { loop } = next.kernel;
    if (followsMatmul(next.kernel) || (loop?.persistentGroups && launches.at(-1)?.[0].kernel.loop === loop)) {
      launches.at(-1)!.push(next);
      continue;
    }
    const isLarge = next.writes.some(
      ({ buffer }) => !(buffer instanceof Variable) && byteLength(buffer) >= LARGE_BYTES,
    );
    const recent = launches.slice(isLarge ? -2 : -LOOK_BACK);
    const open = recent.slice(1 + recent.findLastIndex((launch) => launch.some((earlier) => conflict(earlier, next))));
    const existing = open.find(
      (launch) => launch[0].kernel.loop === loop && target.canShare(kernelsOf([...launch, next])),
    );
    if (existing && !followsMatmul(kernels[i + 1])) existing.push(next);
    else launches.push([next]);
  }
  return launches.map(kernelsOf);
}

function footprintOf(kernel: Kernel): Footprint {
  const written = [...new Set(kernel.stores.map(({ buffer }) => buffer))];
  const writes = written.map((buffer) => regionOf(storesTo(buffer, kernel)));
  return { kernel, reads: readsOf(kernel), writes };
}

const conflict = (a: Footprint, b: Footprint): boolean =>
  a.writes.some((write) => b.reads.has(write.buffer) || b.writes.some((other) => overlap(write, other))) ||
  b.writes.some(({ buffer }) => a.reads.has(buffer));

/** Each run of a launch, in order, with loops unrolled. */
export function unrollLoops(launches: readonly Launch[]): { launch: number; time: number }[] {
  const loops = launches.map(([{ loop }]) => loop);
  return loops.flatMap((loop, first) => {
    if (!loop || loop.persistentGroups) return [{ launch: first, time: 0 }];
    if (loops[first - 1] === loop) return [];
    const body = range(loops.length).filter((launch) => loops[launch] === loop);
    const times = loop.reverse ? range(loop.steps).toReversed() : range(loop.steps);
    return times.flatMap((time) => body.map((launch) => ({ launch, time })));
  });
}

/** Ranges that a program writes and the host reads before it ends, such as a bucket of gradients. */
export type ReadyEvent = readonly { readonly buffer: Buffer; readonly offset: number; readonly size: number }[];

/** For each event, how many of `unrollLoops(launches)` must run before it and all earlier events are ready. */
export function runsUntilReady(launches: readonly Launch[], events: readonly ReadyEvent[]): number[] {
  const runs = unrollLoops(launches);
  const stores = launches.map((launch) => launch.flatMap((kernel) => kernel.stores));
  let stop = 0;
  return events.map((event) => {
    const touches = ({ buffer, index }: Store): boolean =>
      event.some((run) => run.buffer === buffer && index.max >= run.offset && index.min < run.offset + run.size);
    return (stop = Math.max(stop, 1 + runs.findLastIndex(({ launch }) => stores[launch].some(touches))));
  });
}
