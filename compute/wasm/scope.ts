// Writes scalar expressions as Wasm SIMD. Every value is a vector of four lanes, and goes in the outermost loop that
// has all the axes it depends on. A lone element uses the same instructions as four, so it gets the same bits.

import { range } from "../arithmetic.js";
import { type Atom, Index } from "../graph/indexing.js";
import { bytesPerElement, identities, type Operation } from "../graph/operations.js";
import { operandsOf, partsOf } from "../lowering/expression.js";
import type { Access, Buffer, Expression, Load, Reduction, Segment } from "../lowering/expression.js";
import { DEPTH, passesOf, SEGMENT, spansDepth, type Store, valuesOf } from "../lowering/kernel.js";
import { exponential } from "./exponential.js";
import { advance, get, int, LANE_SWAPS, repeat, set, shuffle, splat, splatWord, widenBf16 } from "./wat.js";

/** The axis along a run of neighbouring elements. */
export const INNER = "inner";

/** A condition gives all ones in the lanes where it holds. */
const conditions = {
  less: (a, b) => `(f32x4.lt ${a} ${b})`,
  equal: (a, b) => `(f32x4.eq ${a} ${b})`,
  isFinite: (a) => `(f32x4.lt (f32x4.abs ${a}) ${splatWord(0x7f800000)})`,
} satisfies Partial<Record<Operation, (a: string, b: string) => string>>;

const formulas: Record<
  Exclude<Operation, keyof typeof conditions | "where" | "exp">,
  (a: string, b: string) => string
> = {
  add: (a, b) => `(f32x4.add ${a} ${b})`,
  sub: (a, b) => `(f32x4.sub ${a} ${b})`,
  mul: (a, b) => `(f32x4.mul ${a} ${b})`,
  div: (a, b) => `(f32x4.div ${a} ${b})`,
  max: (a, b) => `(f32x4.pmax ${a} ${b})`,
  abs: (a) => `(f32x4.abs ${a})`,
  floor: (a) => `(f32x4.floor ${a})`,
  log: (a) => `(call $log ${a})`,
  sqrt: (a) => `(f32x4.sqrt ${a})`,
  toHalf: (a) => `(call $toHalf ${a})`,
  leadingPower: (a) => `(v128.and ${a} ${splatWord(0x7f800000)})`,
  addWords: (a, b) => `(i32x4.add ${a} ${b})`,
  subWords: (a, b) => `(i32x4.sub ${a} ${b})`,
  mulWords: (a, b) => `(i32x4.mul ${a} ${b})`,
  shiftWords: (a, b) => `(i32x4.shr_u ${a} (i32x4.extract_lane 0 ${b}))`,
  hash: (key, counter) => `(call $hash ${key} ${counter})`,
  toFloat: (a) => `(f32x4.convert_i32x4_u ${a})`,
};

const isCondition = (operation: Operation): operation is keyof typeof conditions => operation in conditions;

/** What all the scopes of one function share. */
export interface FunctionContext {
  readonly locals: string[];
  readonly addressOf: (buffer: Buffer) => number | Index;
  /** The length of the kernel's reductions, and whether their lanes lie along it rather than across elements. */
  readonly depth: number;
  readonly lanesAlongDepth: boolean;
  /** In an attention kernel, the bytes from one of its scores to the next. */
  readonly scoreBytes?: number;
}

const axesCache = new WeakMap<Expression, ReadonlySet<string>>();

function axesOf(expression: Expression): ReadonlySet<string> {
  // Matmuls and reductions are computed in the innermost loop, whatever their indices have simplified to.
  if (expression.kind === "matmul" || expression.kind === "reduction") return new Set([INNER]);
  if (!axesCache.has(expression)) {
    const own = "index" in expression ? expression.index.axes : [];
    const axes = new Set([...own, ...operandsOf(expression).flatMap((operand) => [...axesOf(operand)])]);
    if (expression.kind === "segment") axes.delete(SEGMENT);
    axesCache.set(expression, axes);
  }
  return axesCache.get(expression)!;
}

/** Whether four neighbours share all the data that addresses and loops depend on, as they must to share a vector. */
export function lanesAgree(stores: readonly Store[], axis: string): boolean {
  return partsOf(valuesOf(stores)).every((part) => {
    const control = part.kind === "segment" ? [part.from, part.to] : part.kind === "load" ? operandsOf(part) : [];
    return control.every((value) => !axesOf(value).has(axis));
  });
}

/** The body of a loop over `axis`, which is the Wasm local of that name. */
export class Scope {
  readonly #lines: string[] = [];
  readonly #names = new Map<string, string>();
  readonly #values = new Map<Expression, string>();
  /** The axis along which lanes differ, if any. */
  readonly #lanes: string | undefined;
  /** Two locals for the steps of an exponential. They are reused, so that `#name` sees equal exponentials as equal text. */
  #spare?: [string, string];

  constructor(
    private readonly context: FunctionContext,
    private readonly parent: Scope | undefined,
    private readonly axis: string,
    width: 1 | 4 = 1,
  ) {
    this.#lanes = width === 4 ? axis : parent && parent.#lanes;
  }

  toString(): string {
    return this.#lines.join("\n");
  }

  /** Evaluates every value before writing any, since a kernel may overwrite what it reads. */
  store(stores: readonly Store[]): void {
    const [rows, singles] = [true, false].map((spans) => stores.filter((store) => spansDepth(store) === spans));
    // The totals come first, since the pass that stores a row may overwrite what they are made from.
    for (const pass of passesOf(stores)) this.#reduce(pass);
    if (rows.length > 0) this.#pass((step) => step.#write(valuesOf(rows), (i) => step.#address(rows[i])));
    this.#write(valuesOf(singles), (i) => this.#address(singles[i]));
  }

  /** Writes an attention kernel's weights in place of its scores. */
  replaceScores(weights: readonly Expression[]): void {
    this.#write(weights, (i) => this.#scoreAddress(i));
  }

  #write(expressions: readonly Expression[], addressOf: (i: number) => string): void {
    const values = expressions.map((expression) => this.#value(expression));
    for (const [i, value] of values.entries()) {
      const address = addressOf(i);
      this.#lines.push(this.#lanes ? `(v128.store ${address} ${value})` : `(v128.store32_lane 0 ${address} ${value})`);
    }
  }

  #scoreAddress(score = 0): string {
    return score === 0 ? get("sum") : `(i32.add ${get("sum")} ${int(score * this.context.scoreBytes!)})`;
  }

  #owner(axes: ReadonlySet<string>): Scope {
    return !this.parent || axes.has(this.axis) ? this : this.parent.#owner(axes);
  }

  #local(type: "i32" | "v128"): string {
    const name = `v${this.context.locals.length}`;
    this.context.locals.push(`(local $${name} ${type})`);
    return name;
  }

  #name(type: "i32" | "v128", code: string): string {
    if (!this.#names.has(code)) {
      const name = this.#local(type);
      this.#lines.push(set(name, code));
      this.#names.set(code, get(name));
    }
    return this.#names.get(code)!;
  }

  #index(index: Index): string {
    if (index.isConstant) return int(index.offset);
    const owner = this.#owner(index.axes);
    const [moving, fixed] = index.partition(owner.axis);
    const terms = moving.terms.map(({ atom, scale }) =>
      scale === 1 ? owner.#atom(atom) : `(i32.mul ${owner.#atom(atom)} ${int(scale)})`,
    );
    const code = terms.reduce((sum, term) => `(i32.add ${sum} ${term})`, owner.#index(fixed));
    return owner.#name("i32", code);
  }

  #atom(atom: Atom): string {
    if (atom.kind === "axis") return get(atom.key);
    const of = this.#index(atom.of);
    if (atom.kind === "clamp") {
      const outside = `(select ${int(0)} ${int(atom.max)} (i32.lt_s ${of} ${int(0)}))`;
      return this.#name("i32", `(select ${of} ${outside} (i32.le_u ${of} ${int(atom.max)}))`);
    }
    const quotient = atom.divisor === 1 ? of : this.#name("i32", `(i32.div_u ${of} ${int(atom.divisor)})`);
    return atom.radix === Infinity ? quotient : this.#name("i32", `(i32.rem_u ${quotient} ${int(atom.radix)})`);
  }

  #address({ buffer, index }: Access): string {
    return this.#index(index.times(bytesPerElement[buffer.storage]).plus(this.context.addressOf(buffer)));
  }

  /** `index` in each lane, or only the first where they are all alike. */
  #byLane(index: Index): Index[] {
    const lanes = this.#lanes;
    if (!lanes || !index.axes.has(lanes)) return [index];
    const axis = axisIn(index, lanes)!;
    return range(4).map((lane) => index.substitute({ [lanes]: axis.plus(lane) }));
  }

  #integers(index: Index): string {
    const [first, ...others] = this.#byLane(index).map((lane) => this.#index(lane));
    const insert = (vector: string, next: string, i: number): string =>
      `(i32x4.replace_lane ${i + 1} ${vector} ${next})`;
    return others.reduce(insert, `(i32x4.splat ${first})`);
  }

  #word(value: Expression): string {
    return `(i32x4.extract_lane 0 ${this.#value(value)})`;
  }

  #load({ buffer, index, lookup }: Load): string {
    const shifted = (address: string): string => {
      if (!lookup) return address;
      const row = `(i32x4.extract_lane 0 (i32x4.min_u ${this.#value(lookup.row)} ${splatWord(lookup.last)}))`;
      const bytes = `(i32.mul ${row} ${int(lookup.stride * bytesPerElement[buffer.storage])})`;
      return `(i32.add ${address} ${this.#owner(axesOf(lookup.row)).#name("i32", bytes)})`;
    };
    const lanes = this.#byLane(index);
    const isRun = lanes.length === 4 && index.strideAlong(this.#lanes!) === 1;
    const [first, ...others] = (isRun ? [index] : lanes).map((lane) => shifted(this.#address({ buffer, index: lane })));
    const gather = (bits: number, start: string): string =>
      others.reduce((vector, address, i) => `(v128.load${bits}_lane ${i + 1} ${address} ${vector})`, start);
    if (buffer.storage === "bf16")
      return widenBf16(isRun ? `(v128.load64_zero ${first})` : gather(16, `(v128.load16_splat ${first})`));
    if (buffer.storage !== "u8") return isRun ? `(v128.load ${first})` : gather(32, `(v128.load32_splat ${first})`);
    const bytes = isRun ? `(v128.load32_zero ${first})` : gather(8, `(v128.load8_splat ${first})`);
    return `(f32x4.convert_i32x4_s (i32x4.extend_low_i16x8_u (i16x8.extend_low_i8x16_u ${bytes})))`;
  }

  #value(expression: Expression): string {
    const owner = this.#owner(axesOf(expression));
    if (!owner.#values.has(expression)) owner.#values.set(expression, owner.#name("v128", owner.#print(expression)));
    return owner.#values.get(expression)!;
  }

  #print(expression: Expression): string {
    switch (expression.kind) {
      case "constant":
        return expression.dtype === "u32" ? splatWord(expression.value) : splat(expression.value);
      case "index":
        return this.#integers(expression.index);
      case "load":
        return this.#load(expression);
      case "matmul":
        return `(v128.load ${this.#scoreAddress(expression.column)})`;
      case "reduction":
        throw new Error("a total was needed before its pass");
      case "segment":
        return this.#segment(expression);
      case "inside":
        return `(v128.and ${this.#mask(expression)} ${splat(1)})`;
      case "apply": {
        const { operation, operands } = expression;
        if (isCondition(operation)) return `(v128.and ${this.#mask(expression)} ${splat(1)})`;
        if (operation === "where") return this.#select(operands);
        const [a, b] = operands.map((operand) => this.#value(operand));
        return operation === "exp" ? this.#exponential(a) : formulas[operation](a, b);
      }
    }
  }

  #exponential(x: string): string {
    const outermost = this.#owner(new Set());
    return exponential(
      x,
      (value) => outermost.#name("v128", splat(value)),
      ...(this.#spare ??= [this.#local("v128"), this.#local("v128")]),
    );
  }

  #select([condition, a, b]: readonly Expression[]): string {
    if (b.kind === "constant" && b.value === 0) return `(v128.and ${this.#value(a)} ${this.#mask(condition)})`;
    return `(v128.bitselect ${this.#value(a)} ${this.#value(b)} ${this.#mask(condition)})`;
  }

  #mask(condition: Expression): string {
    const owner = this.#owner(axesOf(condition));
    if (condition.kind === "inside") {
      return owner.#name("v128", `(i32x4.lt_u ${owner.#integers(condition.index)} ${splatWord(condition.size)})`);
    }
    if (condition.kind === "apply" && isCondition(condition.operation)) {
      const [a, b] = condition.operands.map((operand) => owner.#value(operand));
      return owner.#name("v128", conditions[condition.operation](a, b));
    }
    return owner.#name("v128", `(f32x4.ne ${owner.#value(condition)} ${splat(0)})`);
  }

  #segment({ from, to, body }: Segment): string {
    const total = this.#local("v128");
    const turn = new Scope(this.context, this, SEGMENT);
    const step = set(total, formulas.add(get(total), turn.#value(body)));
    const first = this.#word(from);
    const isInside = `(i32.lt_u ${get(SEGMENT)} ${this.#word(to)})`;
    const loop = repeat(isInside, `${turn.toString()} ${step} ${advance(SEGMENT, int(1))}`);
    this.#lines.push(set(total, splat(0)), set(SEGMENT, first), loop);
    return get(total);
  }

  /** Takes all the totals in one loop, whose loads they share. */
  #reduce(reductions: readonly Reduction[]): void {
    const totals = reductions.map(() => this.#local("v128"));
    const combine = (valueOf: (i: number) => string): string[] =>
      reductions.map(({ reducer }, i) => set(totals[i], formulas[reducer](get(totals[i]), valueOf(i))));
    const acrossLanes = LANE_SWAPS.flatMap((lanes) => combine((i) => shuffle(totals[i], totals[i], lanes)));
    this.#lines.push(...reductions.map(({ reducer }, i) => set(totals[i], splat(identities[reducer]))));
    this.#pass((step) => step.#lines.push(...combine((i) => step.#value(reductions[i].body))), acrossLanes);
    for (const [i, reduction] of reductions.entries()) this.#values.set(reduction, get(totals[i]));
  }

  /** A loop over the depth, whose body `fill` writes. Where lanes lie along it, `afterFours` precedes the steps that are left. */
  #pass(fill: (step: Scope) => void, afterFours: readonly string[] = []): void {
    const { depth, lanesAlongDepth } = this.context;
    const loop = (end: number, width: 1 | 4): string => {
      const step = new Scope(this.context, this, DEPTH, width);
      fill(step);
      return repeat(`(i32.lt_u ${get(DEPTH)} ${int(end)})`, `${step.toString()} ${advance(DEPTH, int(width))}`);
    };
    const inFours = lanesAlongDepth ? [loop(depth - (depth % 4), 4), ...afterFours] : [];
    const inOnes = lanesAlongDepth && depth % 4 === 0 ? "" : loop(depth, 1);
    this.#lines.push(set(DEPTH, int(0)), ...inFours, inOnes);
  }
}

function axisIn(index: Index, name: string): Index | undefined {
  for (const { atom } of index.terms) {
    const found =
      atom.kind !== "axis" ? axisIn(atom.of, name) : atom.key === name ? Index.axis(name, atom.max + 1) : undefined;
    if (found) return found;
  }
  return undefined;
}
