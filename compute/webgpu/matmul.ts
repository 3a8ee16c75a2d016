// The f32 matrix product, in plain WebGPU. Each thread keeps a few 4 × 4 blocks of the result in registers.

import type { MatmulKernel } from "../lowering/kernel.js";
import { repeat, type Slab, slabsOf, stagedShader, type Tile } from "./staging.js";
import { lines, type Shader } from "./wgsl.js";

export interface RegisterTile extends Tile {
  /** Blocks of 4 × 4 for each thread, down and across. */
  readonly blocks: readonly [number, number];
}

/**
 * Four rows by four depths of a slab are four vectors, whichever way the slab lies. They are kept a `stride` apart, so
 * that neighbouring threads read neighbouring vectors; the stride is odd, so that writes spread over the banks too.
 */
function quadLayout(slab: Slab): { size: number; slot: string; at: (i: number) => string } {
  const stride = slab.rows / 4 + 1;
  const depthQuads = slab.depth / 4;
  const size = slab.depth * stride;
  if (!slab.alongDepth)
    return { size, slot: `line * ${stride}u + vector`, at: (i) => `(quad * 4u + ${i}u) * ${stride}u` };
  const slot = `(line % 4u * ${depthQuads}u + vector) * ${stride}u + line / 4u`;
  return { size, slot, at: (i) => `(quad + ${i * depthQuads}u) * ${stride}u` };
}

export function matmulShader(kernel: MatmulKernel, tile: RegisterTile): Shader {
  const [a, b] = slabsOf(kernel, tile);
  const [blocksDown, blocksAcross] = tile.blocks;
  const [down, across] = [tile.rows / 4 / blocksDown, tile.columns / 4 / blocksAcross];
  const eachSum = (line: (sum: string, y: number, row: number, x: number) => string): string =>
    lines(blocksDown * 4, (i) => lines(blocksAcross, (x) => line(`sum${i}_${x}`, i >> 2, i % 4, x)));

  const read = (slab: Slab, blocks: number, thread: string, threads: number): string =>
    lines(blocks * 4, (i) => {
      const offset = `${quadLayout(slab).at(i % 4)} + ${(i >> 2) * threads}u`;
      return `let ${slab.name}${i} = slab_${slab.name}[${offset} + ${thread}];`;
    });
  const left = (y: number, row: number, step: number): string =>
    a.alongDepth ? `a${y * 4 + row}[${step}]` : `a${y * 4 + step}[${row}]`;
  const right = (x: number, step: number): string =>
    b.alongDepth ? `vec4f(${[0, 1, 2, 3].map((i) => `b${x * 4 + i}[${step}]`).join(", ")})` : `b${x * 4 + step}`;
  const multiplyQuad = `${read(a, blocksDown, "y", down)}
${read(b, blocksAcross, "x", across)}
${lines(4, (step) => eachSum((sum, y, row, x) => `${sum} = fma(vec4f(${left(y, row, step)}), ${right(x, step)}, ${sum});`))}`;

  const finishSum = `let row = i / ${blocksAcross}u;
let column = firstColumn + (x + i % ${blocksAcross}u * ${across}u) * 4u;
finish(grid, sheet, firstRow + (y + row / 4u * ${down}u) * 4u + row % 4u, column, sums[i]);`;

  return stagedShader(kernel, tile, [a, b], {
    threads: down * across,
    layout: quadLayout,
    setUp: `let y = thread / ${across}u; let x = thread % ${across}u;\n${eachSum((sum) => `var ${sum} = vec4f();`)}`,
    accumulate: repeat("quad", tile.depth / 4, tile, multiplyQuad),
    conclude: `let sums = array(${eachSum((sum) => `${sum},`)});
${repeat("i", blocksDown * 4 * blocksAcross, tile, finishSum)}`,
  });
}
