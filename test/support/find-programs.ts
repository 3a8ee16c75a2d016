// Looks once, before any test, for the outside programs that some tests need.
import { execFile } from "node:child_process";
import { promisify } from "node:util";
import type { TestProject } from "vitest/node";

declare module "vitest" {
  export interface ProvidedContext {
    programs: Record<keyof typeof finders, boolean>;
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

/** Whether the program that an environment variable names runs with `args`. */
const runsNamed = async (variable: string, ...args: string[]): Promise<boolean> =>
  Boolean(process.env[variable]) && runs(process.env[variable]!, ...args);

/** Importing PyTorch would take seconds, so its modules are only looked for. */
const FIND_MODULES = "import importlib.util, sys; sys.exit(not all(map(importlib.util.find_spec, sys.argv[1:])))";
const PYTORCH_MODULES = ["torch", "torchvision", "safetensors", "onnx", "tensorboard", "peft", "sentence_transformers"];

const plainDriver = process.env.SCULL_TEST_PLAIN_ICD;

const finders = {
  webGpu: () => hasAdapter({}),
  plainWebGpu: async () => Boolean(plainDriver) && hasAdapter({ VK_DRIVER_FILES: plainDriver }),
  compiler: () => runs("cc", "--version"),
  xgboost: () => runsNamed("SCULL_TEST_XGBOOST", "-c", "import xgboost"),
  pytorch: () => runsNamed("SCULL_TEST_PYTORCH", "-c", FIND_MODULES, ...PYTORCH_MODULES),
  chromium: () => runsNamed("SCULL_TEST_CHROMIUM", "--version"),
  etcd: () => runs("etcd", "--version"),
  mounts: () => runs("unshare", "--mount", "true"),
  grpcurl: () => runsNamed("SCULL_TEST_GRPCURL", "-version"),
  slurm: () => hasInNamespaces("slurmctld slurmd sbatch munged"),
  kubernetes: () => hasInNamespaces("kube-apiserver kubectl etcd"),
};

export default async function findPrograms(project: TestProject): Promise<void> {
  const found = await Promise.all(Object.entries(finders).map(async ([name, find]) => [name, await find()]));
  project.provide("programs", Object.fromEntries(found));
}
