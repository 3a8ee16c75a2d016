// Shaders for maps and reductions.

import { ceilDiv } from "../arithmetic.js";
import { Index } from "../graph/indexing.js";
import { identities } from "../graph/operations.js";
import { DEPTH, ELEMENT, elementRun, type MapKernel, type ReduceKernel } from "../lowering/kernel.js";
import { reducesAlongMemory, reductionsOf } from "../lowering/kernel.js";
import { Block, formula, lanesAt, type Shader, ShaderBuilder } from "./wgsl.js";

const THREADS = 256;

/** Below this, a map gains more from having many threads than from wide loads. */
const VECTOR_SIZE = 1 << 14;

export function mapShader(kernel: MapKernel): Shader {
  const width = kernel.size >= VECTOR_SIZE && elementRun(kernel) % 4 === 0 ? 4 : 1;
  const count = kernel.size / width;
  const lanes = lanesAt(kernel.stores, Index.axis("item", count).times(width), width);
  const shader = new ShaderBuilder(lanes);
  const body = new Block(shader);
  body.store(lanes);
  const main = `let item = group * ${THREADS}u + thread;\nif (item >= ${count}u) { return; }\n${body.toString()}`;
  return shader.build({ workgroups: ceilDiv(count, THREADS), threads: THREADS, main });
}

/** Enough parts to give every multiprocessor work, each still long enough to repay its workgroup. */
export function reductionChunk(size: number, depth: number): number {
  if (depth <= 2048) return depth;
  return Math.max(256, ceilDiv(depth * size, 1 << 14));
}

const powerOfTwoAbove = (count: number): number => 2 ** Math.ceil(Math.log2(count));

/** A team of threads strides along each element's depth, then adds up in a tree. Neighbours read neighbouring memory. */
export function reduceShader(kernel: ReduceKernel): Shader {
  const { size, depth, stores } = kernel;
  const alongMemory = reducesAlongMemory(kernel);
  const widest = alongMemory ? THREADS : THREADS / Math.min(size >= 1 << 13 ? 32 : 8, powerOfTwoAbove(size));
  const team = Math.min(widest, powerOfTwoAbove(ceilDiv(depth, 4)));
  const elements = THREADS / team;
  const [member, place, neighbour] = alongMemory
    ? [`thread % ${team}u`, `thread / ${team}u`, 1]
    : [`thread / ${elements}u`, `thread % ${elements}u`, elements];

  const reductions = reductionsOf(stores);
  const each = (line: (total: string, i: number) => string): string =>
    reductions.map((_, i) => line(`total${i}`, i)).join("\n");
  const shader = new ShaderBuilder([stores]);
  const loop = new Block(shader);
  const steps = each(
    (total, i) => `${total} = ${formula(reductions[i].reducer, total, loop.value(reductions[i].body))};`,
  );
  const epilogue = new Block(shader, (reduction) => `total${reductions.findIndex((known) => known === reduction)}`);
  epilogue.store([stores]);

  const main = `let member = ${member};
let place = group * ${elements}u + ${place};
let ${ELEMENT} = min(place, ${size - 1}u);
${each((total, i) => `var ${total} = ${identities[reductions[i].reducer]}f;`)}
for (var ${DEPTH} = member; ${DEPTH} < ${depth}u; ${DEPTH} += ${team}u) {
${loop.toString()}
${steps}
}
for (var gap = ${team >> 1}u; gap > 0u; gap /= 2u) {
  if (member >= gap && member < 2u * gap) { ${each((total, i) => `partial${i}[thread] = ${total};`)} }
  workgroupBarrier();
  if (member < gap) {
    ${each((total, i) => `${total} = ${formula(reductions[i].reducer, total, `partial${i}[thread + gap * ${neighbour}u]`)};`)}
  }
}
if (member != 0u || place >= ${size}u) { return; }
${epilogue.toString()}`;
  const globals = each((_, i) => `var<workgroup> partial${i}: array<f32, ${THREADS}>;`);
  return shader.build({ workgroups: ceilDiv(size, elements), threads: THREADS, main, globals });
}
