// Suites that need an outside program: skipped by name where it is missing, except in CI, where they fail.
import { describe, inject, test } from "vitest";

type Describe = (name: string, body: () => void) => void;

/** A `describe` for suites that need `program`. Their bodies do not run without it. */
export function describeWith(program: string, found: boolean): Describe {
  return (name, body) => {
    if (found) return void describe(name, body);
    test(`${name} (needs ${program})`, ({ skip }) => {
      if (process.env.CI) throw new Error(`CI must have ${program}, but it is missing`);
      process.stderr.write(`Skipped "${name}": it needs ${program}\n`);
      skip();
    });
  };
}

const { webGpu, plainWebGpu, compiler, xgboost, pytorch, chromium, etcd, mounts, grpcurl, slurm, kubernetes } =
  inject("programs");

export const describeWithWebGpu: Describe = describeWith("a WebGPU adapter", webGpu);

/** For suites that start processes with `plainWebGpuEnv`. */
export const describeWithPlainWebGpu: Describe = describeWith(
  "SwiftShader, with its ICD file named in SCULL_TEST_PLAIN_ICD",
  plainWebGpu,
);

/** The environment of a process whose only adapter is SwiftShader, which has no f16 and no subgroup matrices. */
export const plainWebGpuEnv: NodeJS.ProcessEnv = { ...process.env, VK_DRIVER_FILES: process.env.SCULL_TEST_PLAIN_ICD };

const hasTwoDrivers = webGpu && plainWebGpu && /lvp_icd[^:]*$/.test(process.env.VK_DRIVER_FILES ?? "");

export const describeWithTwoDrivers: Describe = describeWith(
  "lavapipe's ICD file in VK_DRIVER_FILES, and SwiftShader's in SCULL_TEST_PLAIN_ICD",
  hasTwoDrivers,
);

export const describeWithPosingGpus: Describe = describeWith(
  "a C compiler, lavapipe and SwiftShader",
  hasTwoDrivers && compiler,
);

export const describeWithXgboost: Describe = describeWith(
  "a Python with XGBoost 3.4, named in SCULL_TEST_XGBOOST",
  xgboost,
);

export const describeWithPytorch: Describe = describeWith(
  "a Python with PyTorch, torchvision, safetensors, onnx, TensorBoard, PEFT and sentence-transformers, named in SCULL_TEST_PYTORCH",
  pytorch,
);

export const describeWithChromium: Describe = describeWith("Chromium, named in SCULL_TEST_CHROMIUM", chromium);

export const describeWithEtcd: Describe = describeWith("etcd", etcd);

export const describeWithMounts: Describe = describeWith("unshare, and the right to mount", mounts);

export const describeWithGrpcurl: Describe = describeWith("grpcurl, named in SCULL_TEST_GRPCURL", grpcurl);

export const describeWithSlurm: Describe = describeWith("root on Linux, with Slurm, munge, ip and openssl", slurm);

export const describeWithKubernetes: Describe = describeWith(
  "root on Linux, with kube-apiserver, kubectl, etcd, ip and openssl",
  kubernetes,
);
