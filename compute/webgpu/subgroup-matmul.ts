// The matmul on the subgroup matrix units: f16 operands, summed in f32. Where it emulates f32, the products with a low
// half have sums of their own, since the units round towards zero by a share of the sum that they add to.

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
  /** Whether it is for operands that are split into halves. */
  readonly isEmulated?: boolean;
}

/** A spare vector on each line moves the next one to other banks. */
const strideOf = (operand: OperandTile): number => operand.lineLength + 1;

/** A subgroup stores two vectors to each of four rows of sums at once, so two spare ones keep those in different banks. */
export const sumsStride = (columns: number): number => columns / 4 + 2;

/** Eight threads write at once. Where they fill several lines, those that lie a line's length apart share no bank. */
function paddedLayout(operand: OperandTile): OperandLayout {
  const { lineCount, lineLength, isSplit } = operand;
  const stride = strideOf(operand);
  const together = 8 / lineLength;
  const lineAt = (nth: string): string =>
    `${nth} / 8u * 8u + ${nth} % ${together}u * ${lineLength}u + ${nth} / ${together}u % ${lineLength}u`;
  const layout = { size: (isSplit ? 2 : 1) * lineCount * stride, slot: `line * ${stride}u + vector` };
  return [2, 4].includes(together) ? { ...layout, lineAt } : layout;
}

/** What a workgroup needs, whichever way its operands lie. */
export function subgroupNeeds(
  tile: SubgroupTile,
  { side, subgroupSize }: SubgroupMatrices,
): Pick<KernelCode, "threads" | "scratch"> {
  const { rows, columns, depth, splits, subgroups } = tile;
  const halves = tile.isEmulated ? 2 : 1;
  const operand = (lineCount: number): number => (lineCount * depth) / 8 + Math.max(lineCount, depth);
  return {
    threads: splits * subgroups[0] * subgroups[1] * subgroupSize,
    scratch: halves * Math.max(operand(rows) + operand(columns), splits * subgroups[0] * side * sumsStride(columns)),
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
  const sumNames = tile.isEmulated ? [sums, `${sums}_low`] : [sums];
  const eachSum = (line: (sum: string, y: number, x: number) => string, name = sums): string =>
    lines(height / side, (y) => lines(width / side, (x) => line(`${name}${y}_${x}`, y, x)));

  /** Declares the matrices of one step along the depth, whose names start with `name`. */
  const read = (name: string, operand: OperandTile, step: number, half = 0): string => {
    const isLeft = operand.name === "a";
    const type = `subgroup_matrix_${isLeft ? "left" : "right"}<f16, ${side}, ${side}>`;
    const order = operand.alongDepth === isLeft ? "row_major" : "col_major";
    const stride = strideOf(operand);
    return lines((isLeft ? height : width) / side, (i) => {
      const row = `(${isLeft ? "top" : "left"} + ${i * side}u)`;
      const depth = `(split * ${share}u + ${step * side}u)`;
      const [line, along] = operand.alongDepth ? [row, depth] : [depth, row];
      const place = `tile_${operand.name} + (${half * operand.lineCount}u + ${line}) * ${stride}u + ${along} / ${operand.width}u`;
      return `let ${name}${step}_${i} = subgroupMatrixLoad<${type}, ${order}>(&scratch, ${place}, ${stride}u);`;
    });
  };
  const multiply = (left: string, right: string, step: number, into = sums): string =>
    eachSum(
      (sum, y, x) => `${sum} = subgroupMatrixMultiplyAccumulate(${left}${step}_${y}, ${right}${step}_${x}, ${sum});`,
      into,
    );
  const multiplyLows = (step: number): string =>
    `${read("b_low", b, step, 1)} ${multiply("a", "b_low", step, sumNames[1])}
${read("a_low", a, step, 1)} ${multiply("a_low", "b", step, sumNames[1])}`;
  const multiplyStep = (left: string, step: number): string =>
    `${read("b", b, step)}\n${multiply(left, "b", step)}\n${tile.isEmulated ? multiplyLows(step) : ""}`;
  const eachStep = (code: (step: number) => string): string => lines(share / side, code);

  // A matrix's elements belong to no thread in particular, so each row of them passes through workgroup memory.
  const rows = down * side;
  const stride = sumsStride(tile.columns);
  const terms = tile.splits * sumNames.length;
  const unload = (y: number, finish: StoreQuad): string => {
    const corner = (name: number, x: number): string =>
      `${name * tile.splits * rows * stride}u + subgroup / ${across}u * ${side * stride}u + left / 4u + ${(x * side) / 4}u`;
    const store = (name: number, x: number): string =>
      `subgroupMatrixStore<row_major>(&scratch, ${corner(name, x)}, ${sumNames[name]}${y}_${x}, ${stride}u);`;
    const place = `row / ${side}u * ${height}u + ${y * side}u + row % ${side}u`;
    return `${y > 0 ? "workgroupBarrier();" : ""}
${lines(sumNames.length, (name) => lines(width / side, (x) => store(name, x)))}
${storeStrip({ terms, rows, stride, place }, tile, threads, finish)}`;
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
    declareSums: sumNames
      .map((name) => eachSum((sum) => `var ${sum} = subgroup_matrix_result<f32, ${side}, ${side}>();`, name))
      .join("\n"),
    spill: (apart, slotInRow) =>
      eachSum(
        (sum, y, x) =>
          `subgroupMatrixStore<row_major>(&scratch, (top + ${y * side}u) * ${apart}u + ${slotInRow(`(left + ${x * side}u) / 4u`)}, ${sum}, ${apart}u);`,
      ),
    accumulate: `{\n${eachStep((step) => `${read("a", a, step)}\n${multiplyStep("a", step)}`)}\n}`,
    holdLeft: (name) => ({
      declare: eachStep((step) => read(name, a, step)),
      accumulate: `{\n${eachStep((step) => multiplyStep(name, step))}\n}`,
    }),
    storeScratch: terms * rows * stride,
    storeTile: (finish) => lines(height / side, (y) => unload(y, finish)),
  };
}
