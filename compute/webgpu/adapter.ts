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

type MatrixConfig = Record<"componentType" | "resultComponentType", string> & Record<"M" | "N" | "K", number>;

export const MATRIX_FEATURES = ["shader-f16", "subgroups", "chromium-experimental-subgroup-matrix"];

const ENABLED = [
  // Subgroup matrices, and f16 on NVIDIA, are behind these two.
  "allow_unsafe_apis",
  "vulkan_enable_f16_on_nvidia",
  // Lowering proves every index in range, and kernels write workgroup memory before they read it.
  "disable_robustness",
  "disable_workgroup_init",
];
/** For a browser's sake, Dawn would round a profile's times to 65 µs. */
const TOGGLES = [`enable-dawn-features=${ENABLED.join()}`, "disable-dawn-features=timestamp_quantization"];

/** Mesa installs lavapipe beside its other drivers. Dawn warns of its limits, and has no switch for warnings. */
const LAVAPIPE_MANIFESTS = "lvp_icd*";

/** Narrows Dawn's search, which ends at the first adapter left. Dawn itself cannot tell two of one name apart. */
interface Selector {
  /** Any part of the adapter's name. */
  readonly name?: string;
  /** An address like 0000:3b:00.0. Mesa's device-select layer, if it is installed and finds a GPU there, hides all others. */
  readonly pci?: string;
  /** False leaves lavapipe out of the search. */
  readonly software?: boolean;
}

export async function loadDawn(): Promise<Pick<typeof import("webgpu"), "create"> | { reason: string }> {
  try {
    const { create, globals } = await import("webgpu");
    Object.assign(globalThis, globals);
    return { create };
  } catch (error) {
    return { reason: `Dawn does not load on this system: ${(error as Error).message.replaceAll(/\s*\n\s*/g, " ")}` };
  }
}

/** Rejects, with Dawn's list of the adapters, if none has the name. */
export async function findAdapter(selector: Selector = {}): Promise<FoundAdapter | { reason: string }> {
  const dawn = await loadDawn();
  if ("reason" in dawn) return dawn;
  const gpu = dawn.create([...TOGGLES, ...(selector.name ? [`adapter=${selector.name}`] : [])]);
  const adapter = await withEnvironment(environmentFor(selector), () =>
    gpu.requestAdapter({ powerPreference: "high-performance" }),
  );
  if (!adapter) return { reason: "no adapter was found; check the GPU's driver, or use --device cpu" };
  return { gpu, adapter, isSoftware: adapter.info.isFallbackAdapter, matrices: subgroupMatricesOf(adapter) };
}

/** The environment variables that Vulkan's loader and layers read as Dawn searches. */
function environmentFor({ pci, software }: Selector): Record<string, string> {
  const disabled = [process.env.VK_LOADER_DRIVERS_DISABLE, LAVAPIPE_MANIFESTS].filter(Boolean).join();
  return {
    ...(pci && { DRI_PRIME: `pci-${pci.replaceAll(/[:.]/g, "_")}!` }),
    ...(software === false && { VK_LOADER_DRIVERS_DISABLE: disabled }),
  };
}

/** Dawn searches before `requestAdapter` returns. The variables are then put back, before any other code can see them. */
function withEnvironment<T>(variables: Record<string, string>, search: () => T): T {
  const before = Object.keys(variables).map((name) => [name, process.env[name]] as const);
  Object.assign(process.env, variables);
  try {
    return search();
  } finally {
    for (const [name, value] of before) {
      if (value === undefined) delete process.env[name];
      else process.env[name] = value;
    }
  }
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
