// What a server reports of itself, to `scull status` and to Prometheus.

import type { ServerStatus } from "../../proto/index.js";
import { withTimeout } from "../../util/index.js";
import { estimateFootprint, type Footprint } from "./footprint.js";
import type { Generation } from "./generation.js";
import type { Shard } from "./shard.js";

/** How long a busy device is waited for, to count its rows. */
const COUNT_MS = 1000;

const MAX_CAUSE_LENGTH = 2000;

interface ServerState {
  readonly running?: Generation;
  /** The last generation that ran, if any has. */
  readonly last?: Generation;
  readonly failure?: Error;
  /** The trainers that the next generation lacks. */
  readonly missing: number[];
  readonly recoveries: number;
  readonly bytesIn: number;
  readonly bytesOut: number;
}

/** A large plan takes a while to read, and asking must not hold a job up. */
const footprints = new WeakMap<Shard, Footprint>();

export async function describeServer({
  running,
  last,
  failure,
  missing,
  ...counts
}: ServerState): Promise<ServerStatus> {
  const { id: generation = 0, leader, shard, error } = last ?? {};
  const idle: ServerStatus = {
    state: failure ? "FAILED" : running ? "LOADING" : last ? "RECOVERING" : "WAITING",
    missing: failure || running ? [] : missing,
    cause: (failure ?? error)?.message.slice(0, MAX_CAUSE_LENGTH) ?? "",
    generation,
    shard: leader?.shard ?? 0,
    shards: leader?.shards ?? 0,
    isAsynchronous: Boolean(leader?.plan!.lag),
    step: shard?.step ?? 0,
    stepsPerSecond: 0,
    trainers: [],
    slowest: null,
    tables: [],
    bytesHeld: 0,
    ...counts,
  };
  if (failure || !running || !shard) return idle;

  if (!footprints.has(shard)) footprints.set(shard, estimateFootprint(leader!));
  const { stats } = shard;
  const { stores, total } = footprints.get(shard)!;
  const ranks = running.membership.ranks.sort((a, b) => a - b);
  const status: ServerStatus = {
    ...idle,
    state: shard.hasStarted ? "TRAINING" : "LOADING",
    missing: shard.overdue,
    stepsPerSecond: stats.stepsPerSecond,
    trainers: ranks.map((rank) => ({ rank, steps: stats.steps[rank], waitSeconds: stats.waitsMs[rank] / 1000 })),
    slowest: idle.isAsynchronous ? stats.asyncStraggler(ranks) : stats.syncStraggler,
    tables: stores.map((store) => ({ ...store })),
    bytesHeld: total,
  };
  const counting = status.tables.map(async (table) => {
    const { rows, evicted, refused } = await shard.readUsage(table.name);
    Object.assign(table, { rows, evicted, refused });
  });
  await withTimeout(Promise.allSettled(counting), COUNT_MS);
  return status;
}
