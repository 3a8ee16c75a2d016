// Looks once, before any test, for the outside programs that some tests need.
import { execFile } from "node:child_process";
import { promisify } from "node:util";
import type { TestProject } from "vitest/node";

declare module "vitest" {
  export interface ProvidedContext {
    programs: {
      webGpu: boolean;
      plainWebGpu: boolean;
      compiler: boolean;
      xgboost: boolean;
      etcd: boolean;
      mounts: boolean;
      grpcurl: boolean;
      slurm: boolean;
      kubernetes: boolean;
    };
  }
}

const ASK_FOR_ADAPTER = `
  const { create } = await import("webgpu");
  const gpu = create([]);
  process.exit((await gpu.requestAdapter()) ? 0 : 1);
`;

/** Asks in a child process, because a broken driver may crash or hang whoever loads it. */
function hasAdapter(env: NodeJS.ProcessEnv): Promise<boolean> {
  const options = { cwd: import.meta.dirname, env: { ...process.env, ...env }, timeout: 30_000 };
  return promisify(execFile)(process.execPath, ["--input-type=module", "--eval", ASK_FOR_ADAPTER], options).then(
    () => true,
    () => false,
  );
}

function runs(program: string, ...args: string[]): Promise<boolean> {
  return promisify(execFile)(program, args, { timeout: 30_000 }).then(
    () => true,
    () => false,
  );
}

/** Only root on Linux can make the namespaces. */
const hasInNamespaces = (programs: string): Promise<boolean> =>
  runs("unshare", "--net", "--mount", "bash", "-c", `hash ip nsenter openssl ${programs}`);

export default async function findPrograms(project: TestProject): Promise<void> {
  const plainDriver = process.env.SCULL_TEST_PLAIN_ICD;
  const python = process.env.SCULL_TEST_XGBOOST;
  const [webGpu, plainWebGpu, compiler, xgboost, etcd, mounts, grpcurl, slurm, kubernetes] = await Promise.all([
    hasAdapter({}),
    plainDriver ? hasAdapter({ VK_DRIVER_FILES: plainDriver }) : false,
    runs("cc", "--version"),
    python ? runs(python, "-c", "import xgboost") : false,
    runs("etcd", "--version"),
    runs("unshare", "--mount", "true"),
    process.env.SCULL_TEST_GRPCURL ? runs(process.env.SCULL_TEST_GRPCURL, "-version") : false,
    hasInNamespaces("slurmctld slurmd sbatch munged"),
    hasInNamespaces("kube-apiserver kubectl etcd"),
  ]);
  project.provide("programs", { webGpu, plainWebGpu, compiler, xgboost, etcd, mounts, grpcurl, slurm, kubernetes });
}
