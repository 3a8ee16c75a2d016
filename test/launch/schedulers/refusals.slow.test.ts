// What `scull launch` refuses before it writes anything.
import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { heartFiles } from "../../support/runs.js";
import { scratchFolder } from "../../support/scratch.js";
import { KUBERNETES, launch, SLURM } from "./support.js";

test.for<[string, string, ...string[]]>([
  [`${SLURM} --insecure --set layers.out.size=3`, "expected an output of [1]"],
  [`${KUBERNETES} --insecure --set layers.out.type=f`, "layers.out.type"],
  [`${SLURM} --insecure --set data.train=absent`, "absent: no such file"],
  [`${SLURM} --trainers 2`, "openssl is not on the PATH"],
  [`${KUBERNETES} --insecure`, "kubectl is not on the PATH"],
  [`${SLURM} --insecure --token-file token`, "--insecure excludes"],
  [`${SLURM} --tls-cert job.yaml`, "needs --tls-cert, --tls-key and --tls-name"],
  [`${SLURM} --trainers 2 --tls-cert job.yaml --tls-key job.yaml --tls-name a`, "--tls-cert: expected a certificate"],
  [`${SLURM} --insecure --nodes 2`, "--nodes: expected at most one for each trainer (1)"],
  [`${SLURM} --insecure --sbatch=--ntasks=9`, "another --ntasks"],
  [`${SLURM} --insecure`, "cannot hold a line break", "--partition=a\ntouch ran"],
  ["slurm job.yaml --insecure", "cannot log to a path", "--out=a\nb"],
  [`${SLURM} --insecure --resume`, "no checkpoint to resume from"],
  ["slurm job.yaml --insecure --out old", "holds an earlier run"],
  [`${KUBERNETES} --insecure --name=$(A)`, "--name: expected at most 48"],
  [`${KUBERNETES} --insecure --out ../up`, "--out: expected a relative path"],
  ["kubernetes job.yaml --image scull --insecure", "say where pods find the data"],
])("%s is refused with %s, and writes nothing", async ([line, message, ...more]) => {
  const folder = scratchFolder({ ...heartFiles, "old/model.safetensors": "" });
  expect((await launch(folder, line, more)).refusal).toContain(message);
  expect([existsSync(join(folder, "run")), readdirSync(join(folder, "old"))]).toEqual([false, ["model.safetensors"]]);
});
