// What a server says of itself, to `scull status` and to Prometheus, and the call that asks for it.

import { type ParameterServerClient, type ServerStatus, services } from "../../proto/index.js";
import { type Address, connect, errorFrom, formatAddress, PeerLostError } from "../../rpc/index.js";
import { withTimeout } from "../../util/index.js";
import type { Generation } from "./generation.js";
import { type Footprint, footprintOf } from "./plan.js";
import type { Shard } from "./shard.js";

/** The most that a busy device is waited for, to count its rows, and that a server is, to answer. */
const COUNT_MS = 1000;
const ANSWER_MS = 4000;

const MAX_CAUSE_LENGTH = 2000;

export interface Situation {
  readonly running?: Generation;
  /** The last that ran, if any has. */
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

export async function statusIn({ running, last, failure, missing, ...counts }: Situation): Promise<ServerStatus> {
  const { id: generation = 0, chief, shard, error } = last ?? {};
  const idle: ServerStatus = {
    state: failure ? "FAILED" : running ? "LOADING" : last ? "RECOVERING" : "WAITING",
    missing: failure || running ? [] : missing,
    cause: (failure ?? error)?.message.slice(0, MAX_CAUSE_LENGTH) ?? "",
    generation,
    shard: chief?.shard ?? 0,
    shards: chief?.shards ?? 0,
    isAsynchronous: Boolean(chief?.plan!.lag),
    step: shard?.step ?? 0,
    stepsPerSecond: 0,
    trainers: [],
    slowest: null,
    tables: [],
    bytesHeld: 0,
    ...counts,
  };
  if (failure || !running || !shard) return idle;

  if (!footprints.has(shard)) footprints.set(shard, footprintOf(chief!));
  const { pace } = shard;
  const { stores, total } = footprints.get(shard)!;
  const ranks = running.membership.ranks.sort((a, b) => a - b);
  const status: ServerStatus = {
    ...idle,
    state: shard.hasStarted ? "TRAINING" : "LOADING",
    missing: shard.overdue,
    stepsPerSecond: pace.stepsPerSecond,
    trainers: ranks.map((rank) => ({ rank, steps: pace.steps[rank], waitSeconds: pace.waitsMs[rank] / 1000 })),
    slowest: idle.isAsynchronous ? pace.hindmost(ranks) : pace.latest,
    tables: stores.map((store) => ({ ...store })),
    bytesHeld: total,
  };
  const counting = status.tables.map(async (table) => {
    const { rows, evicted, refused } = await shard.usageOf(table.name);
    Object.assign(table, { rows, evicted, refused });
  });
  await withTimeout(Promise.allSettled(counting), COUNT_MS);
  return status;
}

/** Rejects within seconds, naming the server, if that does not answer. */
export function askStatus(address: Address): Promise<ServerStatus> {
  const client = connect(address, services().ParameterServer) as ParameterServerClient;
  const peer = `pserver at ${formatAddress(address)}`;
  return new Promise<ServerStatus>((resolve, reject) =>
    client.status({}, { deadline: Date.now() + ANSWER_MS }, (error, status) => {
      if (!error) return resolve(status!);
      const cause = errorFrom(peer, error);
      const detail = error.details.replace(/ Resolution note: $/, "");
      reject(cause instanceof PeerLostError ? new Error(`${peer} is unreachable (${detail})`) : cause);
    }),
  ).finally(() => client.close());
}
