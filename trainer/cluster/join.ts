// Connects a trainer to its servers, to the other trainers, or to both.

import { CollectiveError, PeerMesh, startRendezvous } from "../../collective/index.js";
import { availableCores } from "../../compute/index.js";
import { isStream } from "../../data/index.js";
import { fingerprint, minTrainersOf, slicesIn } from "../../job/index.js";
import { isLinear, optimizerOf, stepRuleOf } from "../../optimizers/index.js";
import {
  asUsageError,
  isRecoverable,
  modes,
  ParameterClient,
  PeerGroup,
  PLAIN_AVERAGING,
} from "../../pserver/index.js";
import type { Connections, HeldState, MembershipChange, ProcessGroup, ServerPlan } from "../../pserver/index.js";
import { isLoopback, listenFailed, PeerLostError, wireThreadsFor } from "../../rpc/index.js";
import type { WaitOptions } from "../../util/index.js";
import { type RunStart, runStartOf } from "../context.js";
import type { Replica } from "../process.js";
import { restoreHeldState } from "./held-state.js";
import type { Generation } from "./rank.js";

export interface ClusterConnection extends RunStart, Connections {
  readonly group: ProcessGroup;
  /** The run's id, if servers have passed it on from trainer 0. */
  readonly runId?: string;
  /** Whether the trainers may give this generation up for another. */
  readonly canRegroup: boolean;
  /** Leaves a job whose training is over. If this rejects, the caller must still `abort`. */
  leave(): Promise<void>;
  /** Ends the generation on every process, and returns the error to throw. `isSaved` says that no step is lost by it. */
  abort(error: Error, isSaved?: boolean): Promise<Error>;
}

interface JoinOptions extends WaitOptions {
  /** A digest of the job and its data, on which all trainers must agree. */
  readonly job: string;
  readonly threads: number;
  readonly leaseSeconds: number;
  readonly joinSeconds: number;
}

/** A smaller model's transfers are not worth a thread. */
const THREADED_WEIGHTS = 1 << 19;

/** Resolves once all the generation's trainers have joined. `restarts` are those that the job has left. */
export async function joinCluster(
  replica: Replica,
  generation: Generation,
  restarts: number,
  onChange: (change: MembershipChange) => void,
): Promise<ClusterConnection> {
  const { job, data, network, rank, phases } = replica;
  const { cluster } = job;
  const { servers, rendezvous } = generation;
  const neighbours = isLoopback(rendezvous?.address ?? servers[0]) ? cluster.trainers : 1;
  const isSmall = network.layout.size < THREADED_WEIGHTS && network.tables.length === 0;
  const isRecovery = generation.recoveries > 0 || generation.generation > 0;
  const options: JoinOptions = {
    job: fingerprint(
      { ...job, train: { ...job.train, precision: replica.precision } },
      data,
      replica.frozenChecksum,
      !replica.request.out,
    ),
    threads: cluster.wireThreads ?? (isSmall ? 0 : wireThreadsFor(neighbours, availableCores())),
    timeoutSeconds: cluster.timeout,
    joinSeconds: isRecovery && !replica.request.launcher ? cluster.recoveryTimeout : cluster.timeout,
    leaseSeconds: cluster.lease,
    onWait: replica.events.note,
  };
  let client: ParameterClient | undefined;
  const abort = async (error: Error, isSaved?: boolean): Promise<Error> =>
    asUsageError((await client?.abort(error, isSaved)) ?? error);
  try {
    const held = rank === 0 && isRecovery ? await restoreHeldState(replica, servers) : undefined;
    const plan = rank === 0 ? planForServers(replica, generation.recoveries, restarts, held) : undefined;
    const threads = rendezvous && network.tables.length === 0 ? 0 : options.threads;
    if (servers.length > 0)
      client = await ParameterClient.connect({ ...options, ...generation, threads, plan, onChange, phases });
    const shared = { client, held, runId: client?.plan.recovery?.run };
    if (rendezvous) {
      const peers = await joinPeers(replica, generation, options, restarts > 0);
      return {
        ...peers,
        ...shared,
        leave: () => peers.leave().then(() => client?.leave()),
        abort: async (error, isSaved) => abort(await peers.abort(error), isSaved),
      };
    }
    const { recovery, slices, ...start } = client!.plan;
    const { hasLocalWeights, isAsynchronous } = modes[cluster.mode];
    // With local weights or under async, the plan's `slices` are not the run's, which only trainer 0 then needs.
    const runSlices = hasLocalWeights || isAsynchronous ? replica.slices : slices / job.train.accumulate;
    const canRegroup = (recovery?.restarts ?? 0) > 0;
    return { ...start, ...shared, slices: runSlices, canRegroup, group: client!, leave: () => client!.leave(), abort };
  } catch (error) {
    throw await abort(error as Error);
  }
}

async function joinPeers(
  replica: Replica,
  { rendezvous, rank, trainers, failure }: Generation,
  options: JoinOptions,
  canRegroup: boolean,
): Promise<ClusterConnection> {
  const { address, token = options.job } = rendezvous!;
  const isHost = rank === 0 && !rendezvous!.token;
  const hosted = isHost
    ? await startRendezvous(address, options.timeoutSeconds, { token, size: trainers }).catch(listenFailed(address))
    : undefined;
  let mesh: PeerMesh | undefined;
  async function abort(error: Error): Promise<Error> {
    // A rendezvous that stayed open would refuse the trainers that come back for the next generation.
    hosted?.close();
    const isLoss = isRecoverable(error) || (error instanceof CollectiveError && error.lost.length > 0);
    await (isLoss ? mesh?.abort(error.message, [rank]) : mesh?.abort(`trainer ${rank} failed: ${error.message}`));
    return isLoss && error instanceof CollectiveError ? new PeerLostError(error.message) : error;
  }
  try {
    const meshOptions = { ...options, role: "trainer", failure };
    mesh = await PeerMesh.join({ address, token }, rank, trainers, meshOptions);
    const peers = new PeerGroup(mesh, replica.phases);
    const own = rank === 0 ? { metadata: { ...runStartOf(replica), canRegroup }, arrays: [] } : undefined;
    const [{ metadata: start }] = await peers.allGatherObject("start", own);
    const leave = async (): Promise<void> => {
      await peers.mesh.close();
      // Until trainer 0 has saved the model, its replacement needs the others.
      if (rank > 0 && start.canRegroup)
        await peers.mesh.guard(Promise.resolve()).catch((error: CollectiveError) => {
          if (error.lost.includes(0)) throw error;
        });
      hosted?.close();
    };
    return { ...start, group: peers, peers, leave, abort };
  } catch (error) {
    throw await abort(error as Error);
  }
}

function planForServers(replica: Replica, recoveries: number, restarts: number, held?: HeldState): ServerPlan {
  const { job, data, network } = replica;
  const { cluster, optimizer, train } = job;
  const { hasLocalWeights, connectsPeers, isAsynchronous } = modes[cluster.mode];
  const dense = connectsPeers || isLinear(optimizer) ? [] : network.layout.parameters;
  const { maxLag = Math.floor(1.5 * cluster.trainers) } = cluster;
  return {
    ...runStartOf(replica),
    ...(held && { position: held.position, heldSquaredNorms: held.squaredNorms }),
    parameters: hasLocalWeights ? dense.map((parameter) => ({ ...parameter, paramOptions: {} })) : dense,
    tables: network.layout.tables.map((table) => ({ ...table, optimizer: optimizerOf(table, stepRuleOf(optimizer)) })),
    optimizer: hasLocalWeights ? (cluster.outer ?? PLAIN_AVERAGING) : optimizer,
    mixedPrecision: replica.precision === "mixed" && !hasLocalWeights,
    slices: slicesIn(cluster, replica.slices) * (hasLocalWeights ? 1 : train.accumulate),
    seed: train.seed,
    bf16: cluster.wire === "bf16",
    isFragmented: cluster.fragments !== undefined,
    isStream: isStream(job.data),
    lag: isAsynchronous ? { max: maxLag, waits: cluster.lagged === "wait" } : undefined,
    recovery: {
      job: fingerprint(job, data, 0, false),
      run: replica.runId,
      recoveries,
      restarts,
      timeoutSeconds: cluster.recoveryTimeout,
      minTrainers: minTrainersOf(job),
    },
  };
}
