export { exchange, gathered, othersOf, treeBroadcast } from "./algorithms.js";
export { Clique, type Peers } from "./clique.js";
export { fanOutFor } from "./costs.js";
export { CollectiveError } from "./watch.js";
export { host, type Id, MAX_RANKS } from "./rendezvous.js";
