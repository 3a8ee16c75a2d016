// Prints indices and scalar expressions as WGSL, and declares the buffers that they touch.

import { range } from "../arithmetic.js";
import { GRID_WIDTH } from "../device.js";
import type { Atom, Index } from "../graph/indexing.js";
import type { Operation } from "../graph/operations.js";
import { type Access, type Buffer, type Expression, type Load, loadsOf, type Segment } from "../lowering/expression.js";
import { HASH_WGSL } from "../random.js";
import { SEGMENT, type Store, storesAt, TIME, valuesOf } from "../lowering/kernel.js";
import { floatLiteral } from "./literal.js";

/** A compiled kernel: its code, the buffer for each binding, and how many workgroups run it. */
export interface Shader {
  readonly code: string;
  readonly buffers: readonly Buffer[];
  readonly workgroups: number;
  /** Whether one more binding follows: a uniform that holds the loop's step. */
  readonly readsTime: boolean;
}

export const lines = (count: number, line: (i: number) => string): string => range(count).map(line).join("\n");

const formulas: Record<Operation, (a: string, b: string, c: string) => string> = {
  add: (a, b) => `${a} + ${b}`,
  sub: (a, b) => `${a} - ${b}`,
  mul: (a, b) => `${a} * ${b}`,
  div: (a, b) => `${a} / ${b}`,
  max: (a, b) => `max(${a}, ${b})`,
  abs: (a) => `abs(${a})`,
  exp: (a) => `exp(${a})`,
  log: (a) => `log(${a})`,
  sqrt: (a) => `sqrt(${a})`,
  less: (a, b) => `f32(${a} < ${b})`,
  equal: (a, b) => `f32(${a} == ${b})`,
  // By the exponent's bits, because a shader compiler may assume that comparisons never meet a NaN.
  isFinite: (a) => `f32((bitcast<u32>(${a}) & 0x7f800000u) != 0x7f800000u)`,
  where: (condition, a, b) => `select(${b}, ${a}, ${condition} != 0f)`,
  addWords: (a, b) => `${a} + ${b}`,
  hash: (key, counter) => `hash(${key}, ${counter})`,
  toFloat: (a) => `f32(${a})`,
};

export const formula = (operation: Operation, a: string, b = "", c = ""): string => formulas[operation](a, b, c);

export interface Binding {
  readonly name: string;
  /** Elements in each entry of the array. */
  readonly width: number;
}

/** Gathers a shader's bindings, then wraps its parts into a whole. */
export class ShaderBuilder {
  readonly #buffers: Buffer[] = [];
  readonly #declarations: string[] = [];
  readonly #shared = new Map<Buffer, Binding>();

  /** Binds the buffers of the stores for one element, or for four neighbours: as vectors, where all uses line up. */
  constructor(lanes: readonly (readonly Store[])[]) {
    const stores = lanes.flat();
    const accesses: (Access & Pick<Load, "lookup">)[] = [...stores, ...loadsOf(valuesOf(stores))];
    const isAligned = ({ index, lookup }: (typeof accesses)[number]): boolean =>
      index.mod(4).isConstant && (lookup?.stride ?? 0) % 4 === 0;
    for (const buffer of new Set(accesses.map((access) => access.buffer))) {
      const aligned = accesses.every((access) => access.buffer !== buffer || isAligned(access));
      const whole = lanes[0].every((store) => store.buffer !== buffer || store.index.mod(4).offset === 0);
      const width = buffer.storage === "u8" || (lanes.length === 4 && aligned && whole) ? 4 : 1;
      const written = stores.some((store) => store.buffer === buffer);
      const scalar = buffer.storage === "u8" ? "u32" : buffer.storage;
      const type = width === 1 || buffer.storage === "u8" ? scalar : `vec4<${scalar}>`;
      this.#shared.set(buffer, { name: this.declare(buffer, type, written), width });
    }
  }

  /** Adds a binding of `buffer` as an array of `type`, and returns its name. */
  declare(buffer: Buffer, type: string, written = false): string {
    const slot = this.#buffers.push(buffer) - 1;
    const mode = written ? "read_write" : "read";
    this.#declarations.push(`@group(0) @binding(${slot}) var<storage, ${mode}> buffer${slot}: array<${type}>;`);
    return `buffer${slot}`;
  }

  binding(buffer: Buffer): Binding {
    return this.#shared.get(buffer)!;
  }

  /** `main` sees `group` and `thread`, the numbers of its workgroup and of its place within it. */
  build(parts: { workgroups: number; threads: number; main: string; enable?: string; globals?: string }): Shader {
    const { workgroups, threads, main, enable = "", globals = "" } = parts;
    const readsTime = new RegExp(`\\b${TIME}\\b`).test(globals + main);
    const code = `${this.#buffers.some((buffer) => buffer.storage === "f16") ? "enable f16;" : ""}${enable}
${this.#declarations.join("\n")}
${readsTime ? `@group(0) @binding(${this.#buffers.length}) var<uniform> ${TIME}: u32;` : ""}
${HASH_WGSL}
${globals}
@compute @workgroup_size(${threads})
fn main(@builtin(workgroup_id) grid: vec3u, @builtin(local_invocation_index) thread: u32) {
let group = ${workgroups > GRID_WIDTH ? `grid.x + grid.y * ${GRID_WIDTH}u` : "grid.x"};
${workgroups > GRID_WIDTH ? `if (group >= ${workgroups}u) { return; }` : ""}
${main}
}`;
    return { code, buffers: this.#buffers, workgroups, readsTime };
  }
}

/** The stores of the `count` neighbouring elements that start at `first`. */
export function lanesAt(stores: readonly Store[], first: Index, count: number): Store[][] {
  return range(count).map((lane) => storesAt(stores, first.plus(lane)));
}

/** Straight-line code in which equal values are computed once. An axis is the WGSL variable of the same name. */
export class Block {
  readonly #lines: string[] = [];
  readonly #names = new Map<string, string>();
  readonly #values = new Map<Expression, string>();

  /** `supplied` names the values that the kernel's schedule computes: its reductions, or a lane of its product. */
  constructor(
    private readonly shader: ShaderBuilder,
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
  store(lanes: readonly (readonly Store[])[]): void {
    const values = lanes.map((stores) =>
      stores.map(({ buffer, value }) => (buffer.storage === "f16" ? `f16(${this.value(value)})` : this.value(value))),
    );
    for (const [i, { buffer, index }] of lanes[0].entries()) {
      const { name, width } = this.shader.binding(buffer);
      const write = (at: Index, value: string): number => this.#lines.push(`${name}[${this.index(at)}] = ${value};`);
      if (width === 4) write(index.div(4), `vec4(${values.map((lane) => lane[i]).join(", ")})`);
      else lanes.forEach((stores, lane) => write(stores[i].index, values[lane][i]));
    }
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
        return this.#segment(expression);
      case "product":
      case "reduction":
        return this.supplied(expression);
    }
  }

  #segment({ from, to, body }: Segment): string {
    const [first, end] = [this.value(from), this.value(to)];
    const total = `segment${this.#lines.length}`;
    const turn = new Block(this.shader);
    const term = turn.value(body);
    this.#lines.push(`var ${total} = 0f;
for (var ${SEGMENT} = ${first}; ${SEGMENT} < ${end}; ${SEGMENT}++) {\n${turn.toString()}\n${total} += ${term};\n}`);
    return total;
  }

  #load({ buffer, index, lookup }: Load): string {
    const { name, width } = this.shader.binding(buffer);
    const row = lookup ? ` + min(${this.value(lookup.row)}, ${lookup.last}u) * ${lookup.stride / width}u` : "";
    const entry = this.#name(`${name}[${this.index(index.div(width))}${row}]`);
    if (buffer.storage === "u8") return `f32((${entry} >> (8u * ${this.index(index.mod(4))})) & 255u)`;
    const element = width === 1 ? entry : `${entry}[${index.mod(width).offset}]`;
    return buffer.storage === "f16" ? `f32(${element})` : element;
  }
}
