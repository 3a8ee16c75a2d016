// Reads CUDA_VISIBLE_DEVICES, with which people and schedulers share out NVIDIA's GPUs. Vulkan ignores it.

/**
 * Which of the `count` NVIDIA GPUs that Vulkan lists `value` allows. For `some`, there is no telling which: Vulkan's
 * order need not be CUDA's, and Dawn shows no UUIDs.
 */
export function visibleShare(value: string | undefined, count: number): "all" | "none" | "some" {
  if (value === undefined || count === 0) return "all";
  const entries = value.split(",").map((entry) => entry.trim());
  // CUDA stops at the first entry that is not valid, such as -1.
  const end = entries.findIndex((entry) => !/^(\d+|(GPU|MIG)-.+)$/.test(entry));
  const named = end < 0 ? entries : entries.slice(0, end);
  if (named.length === 0) return "none";

  const first = named.slice(0, count);
  const indices = new Set(first.map(Number).filter((index) => index < count));
  // A MIG instance is only a part of a GPU.
  const uuids = new Set(first.filter((entry) => entry.startsWith("GPU-")));
  return indices.size === count || uuids.size === count ? "all" : "some";
}
