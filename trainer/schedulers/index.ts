// Hands a job to a cluster's scheduler, which starts its processes, and starts again those that are lost.

export { planKubernetes } from "./kubernetes.js";
export type { Launch, LaunchRequest } from "./request.js";
export { planSlurm } from "./slurm.js";
