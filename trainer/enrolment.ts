// A trainer's way into a cluster whose servers are running.

import { UsageError } from "../files/index.js";
import { ParameterClient } from "../pserver/index.js";
import { type Address, Refusal } from "../rpc/index.js";
import type { Report } from "./events.js";
import { fingerprint } from "./job/identity.js";
import type { Preparation } from "./preparation.js";
import type { Position } from "./trainer.js";

/** What trainer 0 decides for all, and the way to the servers if there are any. */
export interface Terms {
  readonly slices: number;
  readonly position: Position;
  readonly client?: ParameterClient;
}

/** Does `work` as a member of the servers' job. `frozen` is a checksum of the tensors that no server sends. */
export function enrol<T>(
  { job, data, network, origin, slices }: Preparation,
  { servers, rank, frozen }: { servers: readonly Address[]; rank: number; frozen: number },
  report: Report,
  work: (terms: Terms) => Promise<T>,
): Promise<T> {
  const { cluster, optimizer, train } = job;
  const plan = {
    parameters: network.layout.parameters.map(({ name, shape, treatment }) => ({
      name,
      shape: [...shape],
      treatment: JSON.stringify(treatment),
    })),
    optimizer: JSON.stringify(optimizer),
    mixedPrecision: train.precision === "mixed",
    slices: slices * train.accumulate,
    tables: network.layout.tables.map((table) => JSON.stringify(table)),
    seed: train.seed,
    earlierSteps: origin.earlierSteps,
    ...origin.position,
  };
  const enrolment = {
    servers,
    job: fingerprint(job, data, frozen),
    trainer: rank,
    trainers: cluster.trainers,
    plan: rank === 0 ? plan : undefined,
    timeoutSeconds: cluster.timeout,
    onWait: (message: string) => report({ event: "note", message }),
  };
  return ParameterClient.attend(enrolment, (client, { slices, step, pass, batch }) =>
    work({ slices: slices / train.accumulate, position: { step, pass, batch }, client }),
  ).catch((error: unknown) => Promise.reject(error instanceof Refusal ? new UsageError(error.message) : error));
}
