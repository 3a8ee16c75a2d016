// The f32 matmul, in plain WebGPU. Each thread keeps a few 4 × 4 blocks of the result in registers.

import { lines } from "../arithmetic.js";
import type { MatmulKernel } from "../lowering/kernel.js";
import type { KernelCode } from "./shader.js";
import type { OperandTile } from "./operand-tile.js";
import { type Multiplication, operandTilesOf, repeat, type StoreQuad, storeStrip, type Tile } from "./tiled-matmul.js";

export interface RegisterTile extends Tile {
  /** Blocks of 4 × 4 for each thread, down and across. */
  readonly blocks: readonly [number, number];
}

/**
 * Four rows by four depths of an operand tile are four vectors, whichever way the operand tile lies. They are kept a `stride` apart, so
 * that neighbouring threads read neighbouring vectors; the stride is odd, so that writes spread over the banks too.
 */
function quadLayout(operand: OperandTile): { size: number; slot: string; at: (i: number) => string } {
  const stride = operand.rows / 4 + 1;
  const depthQuads = operand.depth / 4;
  const size = operand.depth * stride;
  if (!operand.alongDepth)
    return { size, slot: `line * ${stride}u + vector`, at: (i) => `(quad * 4u + ${i}u) * ${stride}u` };
  const slot = `(line % 4u * ${depthQuads}u + vector) * ${stride}u + line / 4u`;
  return { size, slot, at: (i) => `(quad + ${i * depthQuads}u) * ${stride}u` };
}

/** Without split-K, the sums go from registers straight to the epilogue. */
const storeScratchOf = ({ rows, columns, splits }: Tile): number => (splits > 1 ? (splits * rows * columns) / 4 : 0);

export function registerNeeds(tile: RegisterTile): Pick<KernelCode, "threads" | "scratch"> {
  const { rows, columns, depth, splits, blocks } = tile;
  return {
    threads: (splits * rows * columns) / (16 * blocks[0] * blocks[1]),
    scratch: Math.max(depth * ((rows + columns) / 4 + 2), storeScratchOf(tile)),
  };
}

export function multiplyInRegisters(kernel: MatmulKernel, tile: RegisterTile, sums = "sum"): Multiplication {
  const [a, b] = operandTilesOf(kernel, tile);
  const [blocksDown, blocksAcross] = tile.blocks;
  const down = tile.rows / 4 / blocksDown;
  const across = tile.columns / 4 / blocksAcross;
  const { threads } = registerNeeds(tile);
  const quads = tile.depth / 4 / tile.splits;
  const eachSum = (line: (sum: string, y: number, row: number, x: number) => string): string =>
    lines(blocksDown * 4, (i) => lines(blocksAcross, (x) => line(`${sums}${i}_${x}`, i >> 2, i % 4, x)));

  const read = (operand: OperandTile, blocks: number, thread: string, apart: number): string =>
    lines(blocks * 4, (i) => {
      const offset = `tile_${operand.name} + ${quadLayout(operand).at(i % 4)} + ${(i >> 2) * apart}u`;
      return `let ${operand.name}${i} = bitcast<vec4f>(scratch[${offset} + ${thread}]);`;
    });
  const left = (y: number, row: number, step: number): string =>
    a.alongDepth ? `a${y * 4 + row}[${step}]` : `a${y * 4 + step}[${row}]`;
  const right = (x: number, step: number): string =>
    b.alongDepth ? `vec4f(${[0, 1, 2, 3].map((i) => `b${x * 4 + i}[${step}]`).join(", ")})` : `b${x * 4 + step}`;
  const multiplyQuad = `let quad = split * ${quads}u + turn;
${read(a, blocksDown, "y", down)}
${read(b, blocksAcross, "x", across)}
${lines(4, (step) => eachSum((sum, y, row, x) => `${sum} = fma(vec4f(${left(y, row, step)}), ${right(x, step)}, ${sum});`))}`;

  const eachQuad = (statement: string): string => {
    const place = `let line = i / ${blocksAcross}u;
let row = (y + line / 4u * ${down}u) * 4u + line % 4u;
let quad = x + i % ${blocksAcross}u * ${across}u;`;
    return `let sums = array(${eachSum((sum) => `${sum},`)});
${repeat("i", blocksDown * 4 * blocksAcross, tile, `${place}\n${statement}`)}`;
  };
  function storeTile(finish: StoreQuad): string {
    if (tile.splits === 1) return eachQuad(finish("row", "quad * 4u", "sums[i]"));
    const strip = { terms: tile.splits, rows: tile.rows, stride: tile.columns / 4, place: "row" };
    return `${eachQuad(`scratch[(split * ${strip.rows}u + row) * ${strip.stride}u + quad] = bitcast<vec4u>(sums[i]);`)}
${storeStrip(strip, tile, threads, finish)}`;
  }

  return {
    operands: [a, b],
    threads,
    layout: quadLayout,
    setUp: `let split = ${tile.splits > 1 ? `thread / ${down * across}u` : "0u"};
let y = thread / ${across}u % ${down}u; let x = thread % ${across}u;`,
    declareSums: eachSum((sum) => `var ${sum} = vec4f();`),
    spill: (stride, slotInRow) =>
      eachQuad(`scratch[row * ${stride}u + ${slotInRow("quad")}] = bitcast<vec4u>(sums[i]);`),
    accumulate: repeat("turn", quads, tile, multiplyQuad),
    storeScratch: storeScratchOf(tile),
    storeTile,
  };
}
