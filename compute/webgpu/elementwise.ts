// WGSL for maps and reductions.

import { ceilDiv, lines, nextPowerOfTwo, range } from "../arithmetic.js";
import { Index } from "../graph/indexing.js";
import { identities } from "../graph/operations.js";
import { apply, type Expression, partsOf, type Reduction } from "../lowering/expression.js";
import {
  DEPTH,
  elementRun,
  mapStores,
  MAX_TOTALS,
  passesOf,
  reducesAlongMemory,
  reductionsOf,
  spansDepth,
  valuesAt,
} from "../lowering/kernel.js";
import type { MapKernel, ReduceKernel, Store } from "../lowering/kernel.js";
import type { KernelCode, ShaderBuilder } from "./shader.js";
import { type Bindings, bindStores, Block, formula, lanesAt } from "./wgsl.js";

export const THREADS = 256;

/** Below this many values, a kernel gains more from having many threads than from wide loads. */
const VECTOR_SIZE = { map: 1 << 14, reduce: 1 << 19 };

export interface Workgroup {
  readonly threads: number;
  /** Set if one workgroup runs all of the kernel, in a persistent loop or after a matmul's tile. */
  readonly lone?: {
    /** What it has bound already. */
    readonly bindings: Bindings;
    /** Whether wide loads pay however few values there are, since other workgroups fill the device. */
    readonly isWide?: boolean;
  };
}

/** A loop in which one workgroup runs each of a kernel's workgroups in turn. */
export const inOneWorkgroup = (shader: ShaderBuilder, code: KernelCode): string =>
  `for (var turn = 0u; turn < ${code.workgroups}u; turn++) {
${shader.defineKernel(code)}(turn, thread, zero);
workgroupBarrier();
}`;

export function mapCode(shader: ShaderBuilder, kernel: MapKernel, { threads, lone }: Workgroup): KernelCode {
  const width = kernel.size >= VECTOR_SIZE.map && elementRun(kernel) % 4 === 0 ? 4 : 1;
  const count = kernel.size / width;
  const lanes = lanesAt(kernel.stores, Index.axis("item", count).times(width), width);
  const block = new Block(bindStores(shader, kernel, [lanes], width === 4, lone?.bindings));
  block.store(lanes);
  const body = `let item = group * ${threads}u + thread;\nif (item >= ${count}u) { return; }\n${block.toString()}`;
  return { workgroups: ceilDiv(count, threads), threads, scratch: 0, body };
}

/** The longest sum that is not split into parts. */
const MAX_DEPTH = 2048;

/** Enough parts to give every multiprocessor work, each still long enough to repay its workgroup. */
export function reductionChunk(size: number, depth: number): number {
  if (depth <= MAX_DEPTH) return depth;
  return Math.max(256, ceilDiv(depth * size, 1 << 16), ceilDiv(depth, MAX_DEPTH));
}

/** The same stores, whose reductions take four neighbouring steps of the depth at a time. */
function inFours(stores: readonly Store[], depth: number): Store[] {
  const first = Index.axis(DEPTH, depth / 4).times(4);
  return mapStores(stores, (part) => {
    if (part.kind !== "reduction") return part;
    const [a, b, c, d] = range(4).flatMap((lane) => valuesAt([part.body], first.plus(lane), DEPTH));
    return { ...part, body: apply(part.reducer, apply(part.reducer, a, b), apply(part.reducer, c, d)) };
  });
}

const depthRun = ({ stores, depth }: ReduceKernel): number =>
  partsOf(reductionsOf(stores)).reduce((run, part) => ("index" in part ? part.index.runAlong(DEPTH, run) : run), depth);

interface ReductionLayout {
  readonly alongMemory: boolean;
  /** A thread takes `width` neighbouring elements, which make an item, or `stride` neighbouring steps of one. */
  readonly width: number;
  readonly stride: number;
  readonly threadsPerOutput: number;
}

/**
 * Neighbouring threads read neighbouring memory, four values at a time if they can. The layout fixes the order of a sum,
 * so it does not depend on which launch the kernel shares. Along memory it follows from the depth alone, so a block's norm
 * is the same in a shard of any size.
 */
export function layoutOf(kernel: ReduceKernel, { threads, lone }: Workgroup = { threads: THREADS }): ReductionLayout {
  const alongMemory = reducesAlongMemory(kernel);
  const isWide =
    (lone?.isWide ?? kernel.size * kernel.depth >= VECTOR_SIZE.reduce) &&
    4 * reductionsOf(kernel.stores).length <= MAX_TOTALS;
  const width = !alongMemory && isWide && elementRun(kernel) % 4 === 0 ? 4 : 1;
  const stride = (alongMemory || (lone && width === 1)) && depthRun(kernel) % 4 === 0 ? 4 : 1;
  const count = kernel.size / width;
  // A lone workgroup takes as many items at once as it can, since each turn waits for memory anew.
  const neighbours = alongMemory ? 1 : count >= 1 << 14 ? 32 : count >= 1 << 11 ? 16 : count >= 1 << 9 ? 8 : 2;
  const fewestItems = Math.min(lone ? threads : neighbours, nextPowerOfTwo(count));
  const mostThreads = (lone ? threads : THREADS) / fewestItems;
  const threadsPerOutput = Math.min(mostThreads, nextPowerOfTwo(ceilDiv(kernel.depth / stride, 4)));
  return { alongMemory, width, stride, threadsPerOutput };
}

/** Several threads stride along each item's depth, then add up in a tree. */
export function reduceCode(shader: ShaderBuilder, kernel: ReduceKernel, workgroup: Workgroup): KernelCode {
  const { threads, lone } = workgroup;
  const { alongMemory, width, stride, threadsPerOutput } = layoutOf(kernel, workgroup);
  const count = kernel.size / width;
  const depth = kernel.depth / stride;
  const stores = stride === 4 ? inFours(kernel.stores, kernel.depth) : kernel.stores;
  const lanes = lanesAt(stores, Index.axis("item", count).times(width), width);
  const items = threads / threadsPerOutput;
  const [member, place, neighbour] = alongMemory
    ? [`thread % ${threadsPerOutput}u`, `thread / ${threadsPerOutput}u`, 1]
    : [`thread / ${items}u`, `thread % ${items}u`, items];

  const singles = lanes.map((lane) => lane.filter((store) => !spansDepth(store)));
  const rows = lanesAt(lanes[0].filter(spansDepth), Index.axis(DEPTH, depth).times(stride), stride, DEPTH);
  const hasRows = rows[0].length > 0;
  const bindings = bindStores(shader, kernel, [singles, rows], width * stride === 4, lone?.bindings);
  const reductions = reductionsOf(lanes.flat());
  const totalOf = (reduction: Expression): string => `total${reductions.indexOf(reduction as Reduction)}`;
  const eachStep = (code: string): string =>
    `for (var ${DEPTH} = member; ${DEPTH} < ${depth}u; ${DEPTH} += ${threadsPerOutput}u) {\n${code}\n}`;
  const storing = (group: Store[][]): string => {
    const block = new Block(bindings, totalOf);
    block.store(group);
    return block.toString();
  };

  const passes = passesOf(lanes.flat());
  const reduceAll = passes.map((pass, i) => {
    const totals = pass.map((reduction, at) => ({
      ...reduction,
      name: totalOf(reduction),
      slotOf: (thread: string) => `scratch[${(at >> 2) * threads}u + ${thread}][${at % 4}]`,
    }));
    const loop = new Block(bindings, totalOf);
    const steps = totals.map(({ name, reducer, body }) => `${name} = ${formula(reducer, name, loop.value(body))};`);
    const isUsedByAll = hasRows || i < passes.length - 1;
    return `${totals.map(({ name, reducer }) => `var ${name} = ${identities[reducer]}f;`).join("\n")}
${eachStep([loop.toString(), ...steps].join("\n"))}
${combine(totals, threadsPerOutput, neighbour)}
${isUsedByAll ? broadcast(totals, neighbour) : ""}`;
  });

  const body = `let member = ${member};
let place = group * ${items}u + ${place};
let item = min(place, ${count - 1}u);
${reduceAll.join("\n")}
if (place >= ${count}u) { return; }
${hasRows ? eachStep(storing(rows)) : ""}
if (member != 0u) { return; }
${storing(singles)}`;
  const scratch = ceilDiv(Math.max(0, ...passes.map((pass) => pass.length)), 4) * threads;
  return { workgroups: ceilDiv(count, items), threads, scratch, body };
}

/** A thread's part of a reduction, in the variable `name`. Each thread has a slot for it in workgroup memory. */
type Total = Reduction & { readonly name: string; slotOf(thread: string): string };

/** `line` for each total, with its place in workgroup memory that belongs to `thread`. */
const eachTotal = (totals: readonly Total[], thread: string, line: (total: Total, slot: string) => string): string =>
  lines(totals.length, (i) => line(totals[i], totals[i].slotOf(thread)));

const publish = (totals: readonly Total[]): string =>
  eachTotal(totals, "thread", ({ name }, slot) => `${slot} = bitcast<u32>(${name});`);

/** Adds up the parts of an item's `members`, which are `neighbour` threads apart, in a tree. The first ends with the totals. */
function combine(totals: readonly Total[], members: number, neighbour: number): string {
  const add = ({ name, reducer }: Total, slot: string): string =>
    `${name} = ${formula(reducer, name, `bitcast<f32>(${slot})`)};`;
  return `for (var gap = ${members >> 1}u; gap > 0u; gap /= 2u) {
  if (member >= gap && member < 2u * gap) { ${publish(totals)} }
  workgroupBarrier();
  if (member < gap) { ${eachTotal(totals, `thread + gap * ${neighbour}u`, add)} }
}`;
}

/** Gives every member the totals of member 0. The tree never writes that one's slot, so the next pass needs no barrier before it. */
const broadcast = (totals: readonly Total[], neighbour: number): string => `if (member == 0u) { ${publish(totals)} }
workgroupBarrier();
${eachTotal(totals, `thread - member * ${neighbour}u`, ({ name }, slot) => `${name} = bitcast<f32>(${slot});`)}`;
