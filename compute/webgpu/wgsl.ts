// Prints indices and scalar expressions as WGSL, and binds the buffers that they touch.

import { lines, range } from "../arithmetic.js";
import { type Atom, Index } from "../graph/indexing.js";
import type { Operation } from "../graph/operations.js";
import {
  type Access,
  type Buffer,
  type Expression,
  type Load,
  loadsOf,
  partsOf,
  type Segment,
} from "../lowering/expression.js";
import { type Kernel, matricesIn, SEGMENT, type Store, storesAt, valuesOf } from "../lowering/kernel.js";
import { regionOf, slotOf } from "../lowering/region.js";
import { floatLiteral } from "./raw-shader.js";
import type { ShaderBuilder } from "./shader.js";

const formulas: Record<Operation, (a: string, b: string, c: string) => string> = {
  add: (a, b) => `${a} + ${b}`,
  sub: (a, b) => `${a} - ${b}`,
  mul: (a, b) => `${a} * ${b}`,
  div: (a, b) => `${a} / ${b}`,
  max: (a, b) => `max(${a}, ${b})`,
  abs: (a) => `abs(${a})`,
  floor: (a) => `floor(${a})`,
  exp: (a) => `exp(${a})`,
  log: (a) => `log(${a})`,
  sqrt: (a) => `sqrt(${a})`,
  less: (a, b) => `f32(${a} < ${b})`,
  equal: (a, b) => `f32(${a} == ${b})`,
  // By the exponent's bits, because a shader compiler may assume that comparisons never meet a NaN.
  isFinite: (a) => `f32((bitcast<u32>(${a}) & 0x7f800000u) != 0x7f800000u)`,
  toHalf: (a) => `toHalf(${a})`,
  leadingPower: (a) => `bitcast<f32>(bitcast<u32>(${a}) & 0x7f800000u)`,
  where: (condition, a, b) => `select(${b}, ${a}, ${condition} != 0f)`,
  addWords: (a, b) => `${a} + ${b}`,
  subWords: (a, b) => `${a} - ${b}`,
  mulWords: (a, b) => `${a} * ${b}`,
  shiftWords: (a, b) => `${a} >> ${b}`,
  hash: (key, counter) => `hash(${key}, ${counter})`,
  toFloat: (a) => `f32(${a})`,
};

export const formula = (operation: Operation, a: string, b = "", c = ""): string => formulas[operation](a, b, c);

interface Binding {
  readonly name: string;
  /** Elements in each entry of the array. */
  readonly width: number;
  /** Added to an index in the buffer, this gives one in the bound region. */
  readonly shift: Index;
}

export type Bindings = ReadonlyMap<Buffer, Binding>;

type AnyAccess = Access & Pick<Load, "lookup">;

/** WGSL has no u8 or bf16, so those are bound as words. */
function bindingTypeOf({ storage }: Buffer, isVector: boolean): { type: string; width: Binding["width"] } {
  if (storage === "u8" || storage === "bf16") return { type: "u32", width: storage === "u8" ? 4 : 2 };
  return isVector ? { type: `vec4<${storage}>`, width: 4 } : { type: storage, width: 1 };
}

/** The low bf16 of `word` if `half` is 0, and the high one if it is 1, as f32. */
export const widenBf16 = (word: string, half: string): string => `bitcast<f32>((${word} >> (16u * ${half})) << 16u)`;

const accessesOf = (stores: readonly Store[]): AnyAccess[] => [...stores, ...loadsOf(valuesOf(stores))];

/** Stores that a thread runs together: those of one element or step, or of several neighbours. */
type Lanes = readonly (readonly Store[])[];

/**
 * Binds the buffers of a kernel's stores, which a thread runs as `groups`. If it `takesFour` values at a time, a buffer
 * is bound as vectors where all its uses line up. Buffers that are `bound` already stay as they are.
 */
export function bindStores(
  shader: ShaderBuilder,
  kernel: Kernel,
  groups: readonly Lanes[],
  takesFour = groups[0].length === 4,
  bound: Bindings = new Map(),
): Bindings {
  const all = accessesOf(kernel.stores);
  const inLanes = accessesOf(groups.flat(2));
  const isAligned = ({ index, lookup }: AnyAccess): boolean =>
    index.mod(4).isConstant && (lookup?.stride ?? 0) % 4 === 0;
  const bindings = new Map(bound);
  for (const buffer of new Set(inLanes.map((access) => access.buffer))) {
    if (bound.has(buffer)) continue;
    const own = <T extends Pick<Access, "buffer">>(list: readonly T[]): T[] =>
      list.filter((one) => one.buffer === buffer);
    const writes = own(kernel.stores);
    const isWhole = groups.every((lanes) =>
      own(lanes[0]).every(({ index }) => lanes.length === 4 && index.mod(4).offset === 0),
    );
    const isVector = takesFour && isWhole && own(inLanes).every(isAligned);
    const { type, width } = bindingTypeOf(buffer, isVector);
    const region = writes.length > 0 && own(matricesIn(kernel)).length > 0 ? slotOf(own(all))! : regionOf(own(all));
    const name = shader.bind(region, type, writes.length > 0);
    bindings.set(buffer, { name, width, shift: region.start.times(-1) });
  }
  return bindings;
}

/** Binds whole buffers, for several kernels to write and read: WebGPU refuses two bindings of memory that is written. */
export function bindForAll(shader: ShaderBuilder, buffers: Iterable<Buffer>): Bindings {
  const start = Index.constant(0);
  const entries = Array.from(buffers, (buffer): [Buffer, Binding] => {
    const { type, width } = bindingTypeOf(buffer, false);
    return [buffer, { name: shader.bind({ buffer, start, size: buffer.size }, type, true), width, shift: start }];
  });
  return new Map(entries);
}

/** Binds the buffers that some formulas read, a value at a time. */
export function bindLoads(shader: ShaderBuilder, values: readonly Expression[]): Bindings {
  const loads = loadsOf(values);
  const entries = [...new Set(loads.map(({ buffer }) => buffer))].map((buffer): [Buffer, Binding] => {
    const region = regionOf(loads.filter((load) => load.buffer === buffer));
    const { type, width } = bindingTypeOf(buffer, false);
    return [buffer, { name: shader.bind(region, type), width, shift: region.start.times(-1) }];
  });
  return new Map(entries);
}

/** The stores of the `count` neighbours that start at `first` along an axis, which by default is that of the elements. */
export function lanesAt(stores: readonly Store[], first: Index, count: number, axis?: string): Store[][] {
  return range(count).map((lane) => storesAt(stores, first.plus(lane), axis));
}

const TERMS_AT_ONCE = 16;

/** Straight-line code in which equal values are computed once. An axis is the WGSL variable of the same name. */
export class Block {
  readonly #lines: string[] = [];
  readonly #names = new Map<string, string>();
  readonly #values = new Map<Expression, string>();

  /** `supplied` names the values that the kernel's schedule computes: its reductions, or a lane of its matmul. */
  constructor(
    private readonly bindings: Bindings = new Map(),
    private readonly supplied: (expression: Expression) => string = () => "",
  ) {}

  toString(): string {
    return this.#lines.join("\n");
  }

  /** In u32 arithmetic, which wraps: a negative index is a large one, and fails an `inside` test as it should. */
  index({ terms, offset }: Index): string {
    const signed = (scale: number, text: string): string => `${scale < 0 ? "-" : "+"} ${text}`;
    const parts = terms.map(({ atom, scale }) => signed(scale, `${this.#atom(atom)} * ${Math.abs(scale)}u`));
    return this.#name(["0u", ...parts, signed(offset, `${Math.abs(offset)}u`)].join(" "));
  }

  value(expression: Expression): string {
    if (!this.#values.has(expression)) this.#values.set(expression, this.#name(this.#print(expression)));
    return this.#values.get(expression)!;
  }

  /** Evaluates every lane before writing any, since a kernel may overwrite what it reads. */
  store(lanes: Lanes): void {
    const segments = partsOf(valuesOf(lanes.flat())).filter((part) => part.kind === "segment");
    const boundsOf = ({ from, to }: Segment): string => `${this.value(from)} ${this.value(to)}`;
    for (const bounds of new Set(segments.map(boundsOf)))
      this.#sumSegments(segments.filter((one) => boundsOf(one) === bounds));
    const values = lanes.map((stores) =>
      stores.map(({ buffer, value }) => (buffer.storage === "f16" ? this.#narrowed(value) : this.value(value))),
    );
    for (const [i, { buffer, index }] of lanes[0].entries()) {
      const { name, width, shift } = this.bindings.get(buffer)!;
      const write = (at: Index, value: string): number =>
        this.#lines.push(`${name}[${this.index(at.plus(shift).div(width))}] = ${value};`);
      if (width === 4) write(index, `vec4(${values.map((lane) => lane[i]).join(", ")})`);
      else lanes.forEach((stores, lane) => write(stores[i].index, values[lane][i]));
    }
  }

  /** A last `toHalf` becomes the narrowing itself. Any other value that is stored in f16 is rounded already. */
  #narrowed(value: Expression): string {
    const isRounding = value.kind === "apply" && value.operation === "toHalf";
    return isRounding ? `narrow(${this.value(value.operands[0])})` : `f16(${this.value(value)})`;
  }

  #name(code: string): string {
    if (!this.#names.has(code)) {
      this.#lines.push(`let v${this.#names.size} = ${code};`);
      this.#names.set(code, `v${this.#names.size}`);
    }
    return this.#names.get(code)!;
  }

  #atom(atom: Atom): string {
    if (atom.kind === "axis") return atom.key;
    const of = this.index(atom.of);
    if (atom.kind === "clamp") return this.#name(`u32(clamp(i32(${of}), 0, ${atom.max}))`);
    const quotient = atom.divisor === 1 ? of : this.#name(`${of} / ${atom.divisor}u`);
    return atom.radix === Infinity ? quotient : this.#name(`${quotient} % ${atom.radix}u`);
  }

  #print(expression: Expression): string {
    switch (expression.kind) {
      case "constant":
        return expression.dtype === "u32" ? `${expression.value}u` : floatLiteral(expression.value);
      case "index":
        return this.index(expression.index);
      case "inside":
        return `f32(${this.index(expression.index)} < ${expression.size}u)`;
      case "apply": {
        const [a, b, c] = expression.operands.map((operand) => this.value(operand));
        return formula(expression.operation, a, b, c);
      }
      case "load":
        return this.#load(expression);
      case "segment":
        this.#sumSegments([expression]);
        return this.value(expression);
      case "matmul":
      case "reduction":
        return this.supplied(expression);
    }
  }

  /**
   * Sums in one loop the `segments`, which have the same bounds. One may have hundreds of terms, each two loads
   * away, so several are written out at once, which lets their loads overlap and keeps their order.
   */
  #sumSegments(segments: readonly Segment[]): void {
    const [first, end] = [segments[0].from, segments[0].to].map((bound) => this.value(bound));
    const next = `next${this.#lines.length}`;
    const totals = segments.map((_, i) => `segment${this.#lines.length}_${i}`);
    const turn = new Block(this.bindings);
    const sums = segments.map(({ body }, i) => `${totals[i]} += ${turn.value(body)};`);
    const addTerm = `{ let ${SEGMENT} = ${next}; ${next}++;\n${turn.toString()}\n${sums.join(" ")} }`;
    this.#lines.push(`${totals.map((total) => `var ${total} = 0f;`).join(" ")} var ${next} = ${first};
while (${next} + ${TERMS_AT_ONCE}u <= ${end}) {\n${lines(TERMS_AT_ONCE, () => addTerm)}\n}
while (${next} < ${end}) ${addTerm}`);
    segments.forEach((segment, i) => this.#values.set(segment, totals[i]));
  }

  #load({ buffer, index, lookup }: Load): string {
    const { name, width, shift } = this.bindings.get(buffer)!;
    const row = lookup && `min(${this.value(lookup.row)}, ${lookup.last}u)`;
    if (buffer.storage === "bf16") {
      const at = this.#name(`${this.index(index.plus(shift))}${lookup ? ` + ${row} * ${lookup.stride}u` : ""}`);
      return widenBf16(this.#name(`${name}[${at} / 2u]`), `(${at} % 2u)`);
    }
    const skipped = lookup ? ` + ${row} * ${lookup.stride / width}u` : "";
    const entry = this.#name(`${name}[${this.index(index.plus(shift).div(width))}${skipped}]`);
    if (buffer.storage === "u8") return `f32((${entry} >> (8u * ${this.index(index.mod(4))})) & 255u)`;
    const lane = index.mod(width);
    const element = width === 1 ? entry : `${entry}[${lane.isConstant ? lane.offset : this.index(lane)}]`;
    return buffer.storage === "f16" ? `f32(${element})` : element;
  }
}
