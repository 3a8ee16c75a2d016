export { startModelServers } from "./local/model-servers.js";
export { runJob } from "./run-job.js";
export { planKubernetes } from "./schedulers/kubernetes/kubernetes.js";
export { planServing } from "./schedulers/kubernetes/serving.js";
export type { LaunchPlan, LaunchRequest } from "./schedulers/request.js";
export { planSlurm } from "./schedulers/slurm/slurm.js";
