// WGSL for a loop that is one dispatch. A workgroup takes a row, or a few, through every step, with a barrier after each kernel.

import { ceilDiv, nextPowerOfTwo } from "../arithmetic.js";
import type { Buffer } from "../lowering/expression.js";
import { BATCH, buffersOf, type Kernel, reductionsOf, TIME } from "../lowering/kernel.js";
import { oneGroupOf } from "../lowering/persistence.js";
import { inOneWorkgroup, mapCode, reduceCode } from "./elementwise.js";
import type { KernelCode, ShaderBuilder } from "./shader.js";
import { bindForAll } from "./wgsl.js";

const FEWEST_THREADS = 32;
/** The fewest terms that a thread should add up by itself, before the tree reduction. */
const TERMS_PER_THREAD = 16;

const writtenBy = (body: readonly Kernel[]): Set<Buffer> =>
  new Set(body.flatMap(({ stores }) => stores.map(({ buffer }) => buffer)));

/** The most that a loop binds. What it writes is bound once, and anything else by each kernel for itself. */
export function bindingsOfLoop(body: readonly Kernel[]): number {
  const written = writtenBy(body);
  return (
    written.size + body.flatMap((kernel) => [...buffersOf(kernel)]).filter((buffer) => !written.has(buffer)).length
  );
}

/** The values that a kernel computes or sums in one step. */
export function valuesInStep(kernel: Kernel): number {
  if (kernel.kind === "matmul") return kernel.batch * kernel.m * kernel.n * kernel.k;
  return kernel.size * (kernel.kind === "reduce" ? kernel.depth * reductionsOf(kernel.stores).length : 1);
}

export function persistentLoopCode(shader: ShaderBuilder, body: readonly Kernel[], maxThreads: number): KernelCode {
  const { steps, reverse, persistentGroups } = body[0].loop!;
  const kernels = body.map((kernel) => oneGroupOf(kernel, persistentGroups!));
  const useful = kernels.map((kernel) => kernel.size * ceilDiv("depth" in kernel ? kernel.depth : 1, TERMS_PER_THREAD));
  const threads = Math.min(maxThreads, nextPowerOfTwo(Math.max(FEWEST_THREADS, ...useful)));
  const workgroup = { threads, lone: { bindings: bindForAll(shader, writtenBy(body)) } };
  const codes = kernels.map((kernel) =>
    kernel.kind === "map" ? mapCode(shader, kernel, workgroup) : reduceCode(shader, kernel, workgroup),
  );
  const calls = codes.map((code) => `${inOneWorkgroup(shader, code)}\nstorageBarrier();`);
  return {
    workgroups: persistentGroups!,
    threads,
    scratch: Math.max(...codes.map(({ scratch }) => scratch)),
    setsTime: true,
    body: `${BATCH} = group;
for (var done = 0u; done < ${steps}u; done++) {
${TIME} = ${reverse ? `${steps - 1}u - done` : "done"};
${calls.join("\n")}
}`,
  };
}
