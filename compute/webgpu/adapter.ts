// Finds a WebGPU adapter through Dawn, and what it can do.

/** A subgroup's cooperative multiplication of f16 squares into f32 sums. */
export interface SubgroupMatrices {
  readonly side: number;
  readonly subgroupSize: number;
}

export interface FoundAdapter {
  /** Dawn frees its instance, and crashes, once this is collected. */
  readonly gpu: GPU;
  readonly adapter: GPUAdapter;
  readonly isSoftware: boolean;
  readonly matrices?: SubgroupMatrices;
}

interface MatrixConfig {
  readonly componentType: string;
  readonly resultComponentType: string;
  readonly M: number;
  readonly N: number;
  readonly K: number;
}

export const MATRIX_FEATURES = ["shader-f16", "subgroups", "chromium-experimental-subgroup-matrix"];

const TOGGLES = [
  // Subgroup matrices, and f16 on NVIDIA, are behind these two.
  "allow_unsafe_apis",
  "vulkan_enable_f16_on_nvidia",
  // Lowering proves every index in range, and kernels write workgroup memory before they read it.
  "disable_robustness",
  "disable_workgroup_init",
];

export async function findAdapter(): Promise<FoundAdapter | { reason: string }> {
  let gpu: GPU;
  try {
    const { create, globals } = await import("webgpu");
    Object.assign(globalThis, globals);
    gpu = create([`enable-dawn-features=${TOGGLES.join()}`]);
  } catch (error) {
    return { reason: `Dawn does not load on this system (${(error as Error).message})` };
  }
  const adapter = await gpu.requestAdapter({ powerPreference: "high-performance" });
  if (!adapter) return { reason: "no adapter was found; check the GPU's driver, or use --device cpu" };
  return { gpu, adapter, isSoftware: adapter.info.isFallbackAdapter, matrices: subgroupMatricesOf(adapter) };
}

function subgroupMatricesOf({ features, info }: GPUAdapter): SubgroupMatrices | undefined {
  if (!MATRIX_FEATURES.every((feature) => features.has(feature))) return undefined;
  const configs = [...(info as { subgroupMatrixConfigs?: Iterable<MatrixConfig> }).subgroupMatrixConfigs!];
  const sides = configs
    .filter((config) => config.componentType === "f16" && config.resultComponentType === "f32")
    .filter(({ M, N, K }) => M === N && N === K && (M === 8 || M === 16))
    .map((config) => config.M);
  return sides.length > 0 ? { side: Math.max(...sides), subgroupSize: info.subgroupMaxSize! } : undefined;
}
