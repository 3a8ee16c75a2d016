// Runs the script that its first argument names, and dies with the process that forked it. Slurm, unless it tracks
// processes by cgroup, would let the children of a killed task run on.

import { pathToFileURL } from "node:url";

process.on("disconnect", () => process.kill(process.pid, "SIGKILL"));
process.argv.splice(1, 1);
await import(pathToFileURL(process.argv[1]).href);
