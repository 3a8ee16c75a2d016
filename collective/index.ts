export { exchange, gathered, othersOf, treeBroadcast } from "./algorithms.js";
export { PeerMesh, type Peers } from "./peer-mesh.js";
export { fanOutFor } from "./costs.js";
export { CollectiveError } from "./failure-detector.js";
export { host, type Id, MAX_RANKS } from "./rendezvous.js";
