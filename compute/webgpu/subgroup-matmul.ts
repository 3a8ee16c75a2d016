// The mixed-precision matmul: f16 operands on the subgroup matrix units, summed in f32.

import { lines } from "../arithmetic.js";
import type { MatmulKernel } from "../lowering/kernel.js";
import type { SubgroupMatrices } from "./adapter.js";
import type { KernelCode, ShaderBuilder } from "./shader.js";
import type { OperandTile } from "./operand-tile.js";
import {
  type Multiplication,
  type OperandLayout,
  operandTilesOf,
  type StoreQuad,
  storeStrip,
  type Tile,
} from "./tiled-matmul.js";

export interface SubgroupTile extends Tile {
  /** Subgroups in each split-K group, down and across. */
  readonly subgroups: readonly [number, number];
}

/** A spare vector on each line moves the next one to other banks. */
const strideOf = (operand: OperandTile): number => operand.lineLength + 1;

/** A subgroup stores two vectors to each of four rows of sums at once, so two spare ones keep those in different banks. */
export const sumsStride = (columns: number): number => columns / 4 + 2;

/** Eight threads write at once. Where they fill two lines, those that lie four apart are the ones that share no bank. */
function paddedLayout(operand: OperandTile): OperandLayout {
  const stride = strideOf(operand);
  const lineAt = (nth: string): string => `${nth} / 8u * 8u + ${nth} % 2u * 4u + ${nth} / 2u % 4u`;
  const layout = { size: operand.lineCount * stride, slot: `line * ${stride}u + vector` };
  return operand.lineLength === 4 ? { ...layout, lineAt } : layout;
}

/** What a workgroup needs, whichever way its operands lie. */
export function subgroupNeeds(
  tile: SubgroupTile,
  { side, subgroupSize }: SubgroupMatrices,
): Pick<KernelCode, "threads" | "scratch"> {
  const { rows, columns, depth, splits, subgroups } = tile;
  const operand = (lineCount: number): number => (lineCount * depth) / 8 + Math.max(lineCount, depth);
  return {
    threads: splits * subgroups[0] * subgroups[1] * subgroupSize,
    scratch: Math.max(operand(rows) + operand(columns), splits * subgroups[0] * side * sumsStride(columns)),
  };
}

export function multiplyOnSubgroups(
  shader: ShaderBuilder,
  kernel: MatmulKernel,
  tile: SubgroupTile,
  matrices: SubgroupMatrices,
  sums = "sum",
): Multiplication {
  const { side, subgroupSize } = matrices;
  const [a, b] = operandTilesOf(kernel, tile);
  const [down, across] = tile.subgroups;
  const height = tile.rows / down;
  const width = tile.columns / across;
  const share = tile.depth / tile.splits;
  const { threads } = subgroupNeeds(tile, matrices);
  const eachSum = (line: (sum: string, y: number, x: number) => string): string =>
    lines(height / side, (y) => lines(width / side, (x) => line(`${sums}${y}_${x}`, y, x)));

  const read = (name: string, operand: OperandTile, i: number, step: number): string => {
    const isLeft = operand.name === "a";
    const row = `(${isLeft ? "top" : "left"} + ${i * side}u)`;
    const depth = `(split * ${share}u + ${step * side}u)`;
    const [line, along] = operand.alongDepth ? [row, depth] : [depth, row];
    const type = `subgroup_matrix_${isLeft ? "left" : "right"}<f16, ${side}, ${side}>`;
    const order = operand.alongDepth === isLeft ? "row_major" : "col_major";
    const place = `tile_${operand.name} + ${line} * ${strideOf(operand)}u + ${along} / ${operand.width}u`;
    return `let ${name}${step}_${i} = subgroupMatrixLoad<${type}, ${order}>(&scratch, ${place}, ${strideOf(operand)}u);`;
  };
  const readLeft = (name: string, step: number): string => lines(height / side, (y) => read(name, a, y, step));
  const multiplyStep = (left: string, step: number): string => `${lines(width / side, (x) => read("b", b, x, step))}
${eachSum((sum, y, x) => `${sum} = subgroupMatrixMultiplyAccumulate(${left}${step}_${y}, b${step}_${x}, ${sum});`)}`;
  const eachStep = (code: (step: number) => string): string => lines(share / side, code);

  // A matrix's elements belong to no thread in particular, so each row of them passes through workgroup memory.
  const rows = down * side;
  const stride = sumsStride(tile.columns);
  const unload = (y: number, finish: StoreQuad): string => {
    const corner = (x: number): string => `subgroup / ${across}u * ${side * stride}u + left / 4u + ${(x * side) / 4}u`;
    const place = `row / ${side}u * ${height}u + ${y * side}u + row % ${side}u`;
    return `${y > 0 ? "workgroupBarrier();" : ""}
${lines(width / side, (x) => `subgroupMatrixStore<row_major>(&scratch, ${corner(x)}, ${sums}${y}_${x}, ${stride}u);`)}
${storeStrip({ rows, stride, place }, tile, threads, finish)}`;
  };

  for (const feature of ["f16", "subgroups", "chromium_experimental_subgroup_matrix"])
    shader.require(`enable ${feature};`);
  shader.require("diagnostic(off, chromium.subgroup_matrix_uniformity);");
  return {
    operands: [a, b],
    threads,
    layout: paddedLayout,
    setUp: `let subgroup = thread / ${subgroupSize}u;
let split = ${tile.splits > 1 ? `subgroup / ${down * across}u` : "0u"};
let top = subgroup / ${across}u % ${down}u * ${height}u;
let left = subgroup % ${across}u * ${width}u;`,
    declareSums: eachSum((sum) => `var ${sum} = subgroup_matrix_result<f32, ${side}, ${side}>();`),
    spill: (apart, slotInRow) =>
      eachSum(
        (sum, y, x) =>
          `subgroupMatrixStore<row_major>(&scratch, (top + ${y * side}u) * ${apart}u + ${slotInRow(`(left + ${x * side}u) / 4u`)}, ${sum}, ${apart}u);`,
      ),
    accumulate: `{\n${eachStep((step) => `${readLeft("a", step)}\n${multiplyStep("a", step)}`)}\n}`,
    holdLeft: (name) => ({
      declare: eachStep((step) => readLeft(name, step)),
      accumulate: `{\n${eachStep((step) => multiplyStep(name, step))}\n}`,
    }),
    storeScratch: tile.splits * rows * stride,
    storeTile: (finish) => lines(height / side, (y) => unload(y, finish)),
  };
}
