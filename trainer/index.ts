export { shareOf, slotsIn, stepRowsOf } from "./assembly.js";
export { runTrainer } from "./cluster/restarts.js";
export { Engine } from "./engine/engine.js";
export type { PlacedNetwork } from "./engine/network.js";
export { RepeatedFailures, UnsavedStopError } from "./failures.js";
export { type Preparation, Preparer, resumingIfSupervised, type RunRequest } from "./preparation.js";
export type { Observer } from "./session.js";
export { isSplit } from "./split.js";

/** Loads etcd's client only when it is wanted. */
export const etcd = (): Promise<typeof import("./cluster/etcd/directory.js")> => import("./cluster/etcd/directory.js");
