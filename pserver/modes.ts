// What each `cluster.mode` needs, and the updater that a trainer holds in it.

import type { ParameterClient } from "./client/client.js";
import type { PeerGroup } from "./client/peer-group.js";
import { RemoteParameters } from "./client/remote-parameters.js";
import type { TrainableStep, TrainerUpdater, UpdaterSettings } from "./updater.js";
import { AllReduceUpdater } from "./updaters/all-reduce.js";
import { AveragingUpdater } from "./updaters/averaging.js";
import { AsyncRemoteUpdater, RemoteUpdater } from "./updaters/remote.js";

/** A trainer's connections. It has `peers` in a mode that `connectsPeers`, and a `client` if the job has servers. */
export interface Connections {
  readonly client?: ParameterClient;
  readonly peers?: PeerGroup;
}

interface Mode {
  /** Trainers meet at a rendezvous, and sum dense gradients among themselves. Servers are optional, and hold only tables. */
  readonly connectsPeers?: boolean;
  /** Each trainer has weights of its own, which it averages with the others' now and then. */
  readonly hasLocalWeights?: boolean;
  /** Each trainer computes whole batches at its own pace. */
  readonly isAsynchronous?: boolean;
  createUpdater(connections: Connections, step: TrainableStep, settings: UpdaterSettings): Promise<TrainerUpdater>;
}

const withServers =
  (Updater: typeof RemoteUpdater): Mode["createUpdater"] =>
  async ({ client }, step, settings) =>
    new Updater(await RemoteParameters.create(client!, step.layout, step.weights, settings), step, settings);

export const modeNames = ["sync", "allReduce", "async", "localSgd", "elastic"] as const;

export const modes: Readonly<Record<(typeof modeNames)[number], Mode>> = {
  sync: { createUpdater: withServers(RemoteUpdater) },
  allReduce: {
    connectsPeers: true,
    createUpdater: ({ peers, client }, step, settings) => AllReduceUpdater.create(peers!, step, settings, client),
  },
  async: {
    isAsynchronous: true,
    createUpdater: withServers(AsyncRemoteUpdater),
  },
  localSgd: {
    hasLocalWeights: true,
    createUpdater: ({ client }, step, settings) => AveragingUpdater.create(client!, step, settings),
  },
  elastic: {
    hasLocalWeights: true,
    createUpdater: ({ client }, step, settings) =>
      AveragingUpdater.create(client!, step, settings, settings.elasticity),
  },
};
