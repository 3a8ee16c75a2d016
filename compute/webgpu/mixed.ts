// Finds whether a device can train in mixed precision, and if not, why.

/** For an adapter that offers no subgroup matrices that scull can use. Dawn has one back end for each system. */
export function whyNoMatrices(platform: NodeJS.Platform = process.platform): string {
  if (platform === "darwin")
    return "Dawn's Metal back end sums f16 matrices only in f16, on any GPU; f32 sums need Vulkan on Linux";
  if (platform === "win32")
    return "Dawn's Direct3D 12 back end is built without subgroup matrices, on any GPU; they need Vulkan on Linux";
  return "the GPU or its driver has no f16 subgroup matrices with f32 sums";
}

export const WHY_SATURATED =
  "the driver turns an f16 overflow into a finite number, so the loss scale would never fall; update the driver";

/** Kernels narrow in two ways: a value as it is stored, and a vector as a product loads it. */
const NARROW = `enable f16;
struct Halves { vector: vec2u, values: array<f16, 4> }
@group(0) @binding(0) var<storage, read> wide: vec4f;
@group(0) @binding(1) var<storage, read_write> halves: Halves;
@compute @workgroup_size(4) fn main(@builtin(local_invocation_index) i: u32) {
  halves.values[i] = f16(wide[i]);
  if (i == 0u) { halves.vector = bitcast<vec2u>(vec4<f16>(wide)); }
}`;

/** The largest f16 is 65,504. */
const TOO_LARGE = Float32Array.of(65_536, -65_536, 1e30, -1e30);
/** All are set in an infinity or a NaN. */
const EXPONENT_BITS = 0x7c00;

/** Loss scaling sees an overflow by its infinity, but WGSL and Vulkan also allow the largest finite number. */
export async function showsOverflow(device: GPUDevice): Promise<boolean> {
  const { STORAGE, COPY_SRC, COPY_DST, MAP_READ } = GPUBufferUsage;
  const buffers = [STORAGE | COPY_DST, STORAGE | COPY_SRC, MAP_READ | COPY_DST].map((usage) =>
    device.createBuffer({ size: TOO_LARGE.byteLength, usage }),
  );
  const [wide, halves, readable] = buffers;
  const module = device.createShaderModule({ code: NARROW });
  const pipeline = await device.createComputePipelineAsync({ layout: "auto", compute: { module } });
  const entries = [wide, halves].map((buffer, binding) => ({ binding, resource: { buffer } }));

  device.queue.writeBuffer(wide, 0, TOO_LARGE);
  const encoder = device.createCommandEncoder();
  const pass = encoder.beginComputePass();
  pass.setPipeline(pipeline);
  pass.setBindGroup(0, device.createBindGroup({ layout: pipeline.getBindGroupLayout(0), entries }));
  pass.dispatchWorkgroups(1);
  pass.end();
  encoder.copyBufferToBuffer(halves, 0, readable, 0, halves.size);
  device.queue.submit([encoder.finish()]);

  await readable.mapAsync(GPUMapMode.READ);
  const isShown = new Uint16Array(readable.getMappedRange()).every((bits) => (bits & EXPONENT_BITS) === EXPONENT_BITS);
  for (const buffer of buffers) buffer.destroy();
  return isShown;
}
