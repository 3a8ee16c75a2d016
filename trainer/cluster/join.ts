// A trainer's way into a cluster: to its servers, to the other trainers, or to both.

import type { FolderLock, Position } from "../../checkpoint/index.js";
import { CollectiveError, host, type Id, PeerMesh } from "../../collective/index.js";
import { availableCores, DeviceLostError } from "../../compute/index.js";
import { UsageError } from "../../files/index.js";
import { type Cluster, fingerprint, isAveraging, leastTrainersOf, type Report, slicesIn } from "../../job/index.js";
import { type Clock, isLinear, optimizerOf, stepRuleOf, TIME_ZERO } from "../../optimizers/index.js";
import type { Notice, SentPlan } from "../../proto/index.js";
import { centreOptimizer, ParameterClient, PeerGroup, type ProcessGroup } from "../../pserver/index.js";
import { blameAddress, isLoopback, PeerLostError, PreconditionError, threadsFor } from "../../rpc/index.js";
import type { FailureSignal, Phases } from "../../util/index.js";
import type { Place, Preparation } from "../preparation.js";

/** A trainer's place in one generation of its job. */
export interface Seat {
  readonly generation: number;
  readonly rank: number;
  readonly trainers: number;
  /** Those made so far, and those still allowed. */
  readonly recoveries: number;
  readonly restarts: number;
  /** The run's id if it `isKnown`, and otherwise one for a new run. `enrolled` is told the one that holds. */
  readonly run: string;
  readonly isKnown: boolean;
  enrolled(run: string): void;
  /** Ends the generation. */
  readonly failure: FailureSignal;
  /** If set, trainer 0 ends the job with it once all have joined, so that each of them learns the cause. */
  readonly fatal?: Error;
  /** The folder's lock, if this process has led an earlier generation. `locked` is told of a new one, and releases it. */
  readonly lock?: FolderLock;
  locked(lock: FolderLock): void;
  /** Is told when the generation is about to end with this step saved, or with nothing of this trainer's to save. */
  saved(step?: number): void;
  /** Stops this trainer as a signal would. */
  stop(): void;
}

/** Whether another generation could mend it. */
export const isLoss = (error: unknown): error is Error =>
  error instanceof PeerLostError ||
  error instanceof DeviceLostError ||
  (error instanceof CollectiveError && error.lost.length > 0);

/** What trainer 0 decides for all, and the ways to the others. */
export interface Terms {
  readonly slices: number;
  readonly position: Position;
  /** The steps that the tables had taken before step 0. */
  readonly earlierSteps: number;
  /** The clock at which the time of learning-rate schedules is 0. */
  readonly scheduleStart: Clock;
  /** Whether the trainers may give this generation up for another. */
  readonly isRecoverable: boolean;
  readonly group: ProcessGroup;
  readonly client?: ParameterClient;
  readonly peers?: PeerGroup;
}

/** Those that follow from trainer 0's own preparation. */
export function ownTermsOf({ slices, origin }: Preparation): Omit<Terms, "isRecoverable" | "group"> {
  const { position, earlierSteps, scheduleStart } = origin;
  return { slices, position, earlierSteps, scheduleStart };
}

const noOthers = (): Promise<never> => Promise.reject(new Error("there is no other trainer"));
export const ALONE: ProcessGroup = { sum: async (terms) => [...terms], hand: noOthers, take: noOthers };

/** A smaller model's transfers are not worth a thread. */
const THREADED_WEIGHTS = 1 << 19;

/** Does `work` as a member of the job. `frozen` is a checksum of the tensors that no other process sends. */
export async function enrol(
  preparation: Preparation,
  { servers, rank, rendezvous, frozen, isTimed }: Place & { frozen: number; isTimed: boolean },
  seat: Seat,
  { report, onNotice, phases }: { report: Report; onNotice: (notice: Notice) => void; phases: Phases },
  work: (terms: Terms) => Promise<void>,
): Promise<void> {
  const { job, data, network } = preparation;
  const { cluster } = job;
  const neighbours = isLoopback(rendezvous?.address ?? servers[0]) ? cluster.trainers : 1;
  const common = {
    threads:
      cluster.wireThreads ?? (network.layout.size < THREADED_WEIGHTS ? 0 : threadsFor(neighbours, availableCores())),
    timeoutSeconds: cluster.timeout,
    leaseSeconds: cluster.lease,
    onWait: (message: string) => report({ event: "note", message }),
  };
  const identity = fingerprint(job, data, frozen, isTimed);
  const { generation, failure } = seat;
  const admissionSeconds = seat.recoveries > 0 || generation > 0 ? cluster.recoveryTimeout : cluster.timeout;

  const amongPeers = async (client?: ParameterClient): Promise<void> => {
    const { address, token = identity } = rendezvous!;
    const own = rank === 0 && !rendezvous!.token ? await hostAt({ address, token }, cluster) : undefined;
    let mesh: PeerMesh | undefined;
    try {
      const options = { ...common, role: "trainer", meetingSeconds: admissionSeconds, failure };
      mesh = await PeerMesh.join({ address, token }, rank, cluster.trainers, options);
      const peers = new PeerGroup(mesh, phases);
      const facts = { ...ownTermsOf(preparation), isRecoverable: seat.restarts > 0 };
      const [terms] = await peers.share("terms", rank === 0 ? { facts, arrays: [] } : undefined);
      await failure.guard(work({ ...terms.facts, group: peers, peers, client }));
      await mesh.close();
      // Until trainer 0 has saved the model, its replacement needs the others.
      if (rank > 0 && terms.facts.isRecoverable)
        await mesh.guard(Promise.resolve()).catch((error: CollectiveError) => {
          if (error.lost.includes(0)) throw error;
        });
    } catch (error) {
      const { message } = error as Error;
      // It would turn away whoever comes back for the next generation.
      own?.close();
      await (isLoss(error) ? mesh?.abort(message, [rank]) : mesh?.abort(`trainer ${rank} failed: ${message}`));
      throw error instanceof CollectiveError && isLoss(error) ? new PeerLostError(message) : error;
    } finally {
      own?.close();
    }
  };

  const plan = rank === 0 ? planOf(preparation, seat) : undefined;
  const enrolment = {
    ...common,
    servers,
    job: identity,
    trainer: rank,
    trainers: cluster.trainers,
    plan,
    generation,
    failure,
    admissionSeconds,
    onNotice,
    phases,
  };
  try {
    if (servers.length === 0) return await amongPeers();
    await ParameterClient.attend({ ...enrolment, threads: rendezvous ? 0 : common.threads }, (client, given) => {
      if (given.recovery) seat.enrolled(given.recovery.run);
      if (rendezvous) return amongPeers(client);
      const { step, pass, batch, earlierSteps } = given;
      // Where a mode has its own slices, only trainer 0 has a use for the run's.
      const slices = cluster.mode === "sync" ? given.slices / job.train.accumulate : preparation.slices;
      const isRecoverable = (given.recovery?.restarts ?? 0) > 0;
      const start = { position: { step, pass, batch }, earlierSteps, scheduleStart: given.scheduleStart ?? TIME_ZERO };
      return work({ ...start, slices, isRecoverable, group: client, client });
    });
  } catch (error) {
    throw error instanceof PreconditionError ? new UsageError(error.message) : error;
  }
}

function hostAt({ address, token }: Id, { timeout, trainers }: Cluster): ReturnType<typeof host> {
  return host(address, timeout, { token, size: trainers }).catch(blameAddress(address));
}

/** What the servers are to hold, and how they are to update it. */
function planOf({ job, data, network: { layout }, origin, slices }: Preparation, seat: Seat): SentPlan {
  const { cluster, optimizer, train } = job;
  const averages = isAveraging(cluster);
  const parameters = (cluster.mode === "allReduce" || isLinear(optimizer) ? [] : layout.parameters).map(
    ({ name, shape, treatment }) => ({
      name,
      shape: [...shape],
      treatment: averages ? "" : JSON.stringify(treatment),
    }),
  );
  const { maxLag = Math.floor(1.5 * cluster.trainers), lagged } = cluster;
  return {
    parameters,
    optimizer: JSON.stringify(averages ? centreOptimizer : optimizer),
    mixedPrecision: train.precision === "mixed" && !averages,
    slices: slicesIn(cluster, slices) * (averages ? 1 : train.accumulate),
    tables: layout.tables.map((table) =>
      JSON.stringify({ ...table, optimizer: optimizerOf(table, stepRuleOf(optimizer)) }),
    ),
    seed: train.seed,
    earlierSteps: origin.earlierSteps,
    scheduleStart: origin.scheduleStart,
    bf16: cluster.wire === "bf16",
    lag: cluster.mode === "async" ? { most: maxLag, waits: lagged === "wait" } : undefined,
    ...origin.position,
    recovery: {
      job: fingerprint(job, data, 0, false),
      run: origin.run ?? seat.run,
      recoveries: seat.recoveries,
      restarts: seat.restarts,
      timeoutSeconds: cluster.recoveryTimeout,
      leastTrainers: leastTrainersOf(job),
    },
  };
}
