// The mixed-precision matrix product: f16 operands on the subgroup matrix units, summed in f32.

import type { MatmulKernel } from "../lowering/kernel.js";
import type { SubgroupMatrices } from "./adapter.js";
import { type Slab, slabsOf, stagedShader, type Tile } from "./staging.js";
import { lines, type Shader } from "./wgsl.js";

export interface SubgroupTile extends Tile {
  /** Subgroups in a workgroup, down and across. */
  readonly subgroups: readonly [number, number];
}

/** Sixteen spare bytes on each line move the next one to other banks. */
const strideOf = (slab: Slab): number => slab.lineLength + 8 / slab.width;

export function fitsLimits(
  tile: SubgroupTile,
  { side, subgroupSize }: SubgroupMatrices,
  limits: GPUSupportedLimits,
): boolean {
  const subgroups = tile.subgroups[0] * tile.subgroups[1];
  const bytes = 2 * (tile.rows + tile.columns) * (tile.depth + 8) + 4 * subgroups * side * side;
  return bytes <= limits.maxComputeWorkgroupStorageSize && subgroups * subgroupSize <= limits.maxComputeWorkgroupSizeX;
}

export function subgroupMatmulShader(kernel: MatmulKernel, tile: SubgroupTile, matrices: SubgroupMatrices): Shader {
  const { side, subgroupSize } = matrices;
  const [a, b] = slabsOf(kernel, tile);
  const [down, across] = tile.subgroups;
  const [height, width] = [tile.rows / down, tile.columns / across];
  const eachSum = (line: (sum: string, y: number, x: number) => string): string =>
    lines(height / side, (y) => lines(width / side, (x) => line(`sum${y}_${x}`, y, x)));

  const read = (slab: Slab, i: number, step: number): string => {
    const isLeft = slab.name === "a";
    const [row, depth] = [`(${isLeft ? "top" : "left"} + ${i * side}u)`, `${step * side}u`];
    const [line, along] = slab.alongDepth ? [row, depth] : [depth, row];
    const type = `subgroup_matrix_${isLeft ? "left" : "right"}<f16, ${side}, ${side}>`;
    const order = slab.alongDepth === isLeft ? "row_major" : "col_major";
    const place = `&slab_${slab.name}, ${line} * ${strideOf(slab)}u + ${along} / ${slab.width}u, ${strideOf(slab)}u`;
    return `let ${slab.name}${i} = subgroupMatrixLoad<${type}, ${order}>(${place});`;
  };
  const multiplyStep = (step: number): string => `{
${lines(height / side, (y) => read(a, y, step))}
${lines(width / side, (x) => read(b, x, step))}
${eachSum((sum, y, x) => `${sum} = subgroupMatrixMultiplyAccumulate(a${y}, b${x}, ${sum});`)}
}`;

  // A matrix's elements belong to no thread in particular, so each passes through workgroup memory to the epilogue.
  const quads = (side * side) / 4;
  const unload = (sum: string, y: number, x: number): string => `
subgroupMatrixStore<row_major>(&results, team * ${quads}u, ${sum}, ${side / 4}u);
workgroupBarrier();
${lines(
  Math.ceil(quads / subgroupSize),
  (i) => `{
  let quad = thread % ${subgroupSize}u + ${i * subgroupSize}u;
  let row = firstRow + top + ${y * side}u + quad / ${side / 4}u;
  let column = firstColumn + left + ${x * side}u + quad % ${side / 4}u * 4u;
  if (quad < ${quads}u) { finish(grid, sheet, row, column, results[team * ${quads}u + quad]); }
}`,
)}
workgroupBarrier();`;

  return stagedShader(kernel, tile, [a, b], {
    threads: down * across * subgroupSize,
    enable: `enable subgroups; enable chromium_experimental_subgroup_matrix;
diagnostic(off, chromium.subgroup_matrix_uniformity);`,
    globals: `var<workgroup> results: array<vec4f, ${down * across * quads}>;`,
    layout: (slab) => ({ size: slab.lineCount * strideOf(slab), slot: `line * ${strideOf(slab)}u + vector` }),
    setUp: `let team = thread / ${subgroupSize}u;
let top = team / ${across}u * ${height}u;
let left = team % ${across}u * ${width}u;
${eachSum((sum) => `var ${sum} = subgroup_matrix_result<f32, ${side}, ${side}>();`)}`,
    accumulate: lines(tile.depth / side, multiplyStep),
    conclude: eachSum(unload),
  });
}
