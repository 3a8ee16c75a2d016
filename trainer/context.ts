// What the pass loop needs of the other processes of its job, and the same for a trainer that has none.

import type { Connections, HeldState, ProcessGroup, StartingPoint, StepAction } from "../pserver/index.js";
import type { Preparation } from "./preparation.js";

/** What trainer 0 decides for all. */
export interface RunStart extends StartingPoint {
  /** The run's `cluster.slices`, which stay the same if its number of trainers changes. */
  readonly slices: number;
  /** Only on trainer 0: the state that the servers have kept, if training goes on from that and not from a file. */
  readonly held?: HeldState;
}

export interface ClusterContext extends RunStart, Connections {
  readonly group: ProcessGroup;
  /** What this trainer wants after the next step. The request lasts until it is met, since some modes take several steps. */
  requestedAction(): StepAction;
  /** Throws if the cluster has failed, which work that needs no other process would not otherwise notice. */
  check?(): void;
  /** Called by all of `group` after a checkpoint that one has requested. Throws if a process is joining or leaving. */
  regroupIfWanted?(group: ProcessGroup, step: number, flush: () => Promise<void>): Promise<void>;
}

const noOthers = (): Promise<never> => Promise.reject(new Error("there is no other trainer"));
export const GROUP_OF_ONE: ProcessGroup = { allReduce: async (terms) => [...terms], send: noOthers, recv: noOthers };

export function runStartOf({ slices, initial: { position, earlierSteps, scheduleStart } }: Preparation): RunStart {
  return { slices, position, earlierSteps, scheduleStart };
}

export const loneContext = (preparation: Preparation, stop?: AbortSignal): ClusterContext => ({
  ...runStartOf(preparation),
  group: GROUP_OF_ONE,
  requestedAction: () => (stop?.aborted ? "STOP" : "CONTINUE"),
});
