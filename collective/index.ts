export { exchange, allGatherNumbers, otherRanks, treeBroadcast } from "./algorithms.js";
export { PeerMesh, type Peers } from "./peer-mesh.js";
export { fanOutFor } from "./cost-model.js";
export { CollectiveError } from "./failure-detector.js";
export { MAX_RANKS, startRendezvous } from "./rendezvous.js";
