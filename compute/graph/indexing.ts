// Symbolic integer indices. Views compose as arithmetic on these, and simplifying it is what makes a chain of views
// free: a reshape and its inverse cancel, and a back end can see that four neighbours are contiguous.

import { gcd } from "../arithmetic.js";

/** An indivisible part of an index, with values from 0 to `max`. Atoms with equal keys are equal. */
export type Atom = { readonly key: string; readonly max: number } & (
  | { readonly kind: "axis" }
  /** ⌊of / divisor⌋ mod radix, where `of` is never negative and the radix may be infinite. */
  | { readonly kind: "digit"; readonly of: Index; readonly divisor: number; readonly radix: number }
  | { readonly kind: "clamp"; readonly of: Index }
);

interface Term {
  readonly atom: Atom;
  readonly scale: number;
}

/** offset + Σ scale · atom, always in simplest form. */
export class Index {
  readonly min: number;
  readonly max: number;
  // These are computed lazily, since most indices are intermediate values that never need them.
  #key?: string;
  #axes?: ReadonlySet<string>;

  private constructor(
    readonly terms: readonly Term[],
    readonly offset: number,
  ) {
    this.min = this.max = offset;
    for (const { atom, scale } of terms) {
      if (scale < 0) this.min += scale * atom.max;
      else this.max += scale * atom.max;
    }
  }

  static constant(value: number): Index {
    return new Index([], value);
  }

  /** A loop variable that runs from 0 to `size` − 1. */
  static axis(name: string, size: number): Index {
    return Index.#atom({ kind: "axis", key: name, max: size - 1 });
  }

  static sum(terms: readonly Term[], offset: number): Index {
    const byKey = new Map<string, Term>();
    for (const { atom, scale } of terms)
      byKey.set(atom.key, { atom, scale: scale + (byKey.get(atom.key)?.scale ?? 0) });
    const live = [...byKey.values()].filter(({ atom, scale }) => scale !== 0 && atom.max > 0);
    live.sort((a, b) => Math.abs(b.scale) - Math.abs(a.scale) || (a.atom.key < b.atom.key ? -1 : 1));
    return Index.#joinDigits(live, offset) ?? new Index(live, offset);
  }

  get key(): string {
    return (this.#key ??= this.terms.reduce((key, { atom, scale }) => `${key}${scale}*${atom.key}+`, "") + this.offset);
  }

  get axes(): ReadonlySet<string> {
    return (this.#axes ??= new Set(this.terms.flatMap(({ atom }) => axesOfAtom(atom))));
  }

  get isConstant(): boolean {
    return this.terms.length === 0;
  }

  plus(other: Index | number): Index {
    if (typeof other === "number") return new Index(this.terms, this.offset + other);
    if (other.isConstant) return this.plus(other.offset);
    if (this.isConstant) return other.plus(this.offset);
    return Index.sum([...this.terms, ...other.terms], this.offset + other.offset);
  }

  times(factor: number): Index {
    const terms = this.terms.map(({ atom, scale }) => ({ atom, scale: scale * factor }));
    return factor === 0 ? Index.constant(0) : new Index(terms, this.offset * factor);
  }

  div(divisor: number): Index {
    if (divisor === 1) return this;
    const [quotient, rest] = this.#split(divisor);
    if (rest.max < divisor) return quotient;
    const factored = rest.#factor(divisor);
    if (factored) return quotient.plus(factored.coarse.div(divisor / factored.unit));
    const digit = rest.#asDigit(divisor);
    return quotient.plus(Index.#digit(digit.of, digit.divisor * divisor, digit.radix / divisor));
  }

  mod(radix: number): Index {
    const [, rest] = this.#split(radix);
    if (rest.max < radix) return rest;
    const factored = rest.#factor(radix);
    if (factored) {
      const { coarse, unit, fine } = factored;
      const high = coarse.mod(radix / unit);
      return high.times(unit).plus(fine);
    }
    const digit = rest.#asDigit(radix);
    return Index.#digit(digit.of, digit.divisor, radix);
  }

  /** The nearest position inside an axis of `size`. */
  clamp(size: number): Index {
    if (this.isInside(size)) return this;
    if (this.max <= 0) return Index.constant(0);
    if (this.min >= size - 1) return Index.constant(size - 1);
    return Index.#atom({ kind: "clamp", of: this, key: `[${this.key}<${size}]`, max: size - 1 });
  }

  isInside(size: number): boolean {
    return this.min >= 0 && this.max < size;
  }

  substitute(axes: Readonly<Record<string, Index>>): Index {
    if (!Object.keys(axes).some((name) => this.axes.has(name))) return this;
    const replace = (atom: Atom): Index => {
      if (atom.kind === "axis") return axes[atom.key] ?? Index.#atom(atom);
      const of = atom.of.substitute(axes);
      return atom.kind === "clamp" ? of.clamp(atom.max + 1) : of.#digitAt(atom.divisor, atom.radix);
    };
    return this.terms.reduce(
      (sum, { atom, scale }) => sum.plus(replace(atom).times(scale)),
      Index.constant(this.offset),
    );
  }

  evaluate(axes: Readonly<Record<string, number>>): number {
    let sum = this.offset;
    for (const { atom, scale } of this.terms) {
      if (atom.kind === "axis") sum += scale * axes[atom.key];
      else if (atom.kind === "clamp") sum += scale * Math.max(0, Math.min(atom.max, atom.of.evaluate(axes)));
      else sum += scale * (Math.floor(atom.of.evaluate(axes) / atom.divisor) % (atom.max + 1));
    }
    return sum;
  }

  /** The terms that depend on `axis`, and the rest. */
  partition(axis: string): [dependent: Index, rest: Index] {
    const depends = ({ atom }: Term): boolean => axesOfAtom(atom).includes(axis);
    const rest = this.terms.filter((term) => !depends(term));
    return [new Index(this.terms.filter(depends), 0), new Index(rest, this.offset)];
  }

  /** How far the index moves for each step along `axis`, or undefined if it does not move evenly. */
  strideAlong(axis: string): number | undefined {
    const { terms } = this.partition(axis)[0];
    if (terms.length === 0) return 0;
    return terms.length === 1 && terms[0].atom.kind === "axis" ? terms[0].scale : undefined;
  }

  /** A divisor of `size` such that no digit of `axis` carries within an aligned run of that many steps. */
  runAlong(axis: string, size: number): number {
    return this.terms.reduce((run, { atom }) => {
      if (atom.kind === "axis") return run;
      const direct = atom.kind === "digit" && atom.of.terms.some((term) => term.atom.key === axis);
      return atom.of.runAlong(axis, direct ? gcd(run, atom.divisor > 1 ? atom.divisor : atom.radix) : run);
    }, size);
  }

  static #atom(atom: Atom): Index {
    return new Index(atom.max > 0 ? [{ atom, scale: 1 }] : [], 0);
  }

  static #digit(of: Index, divisor: number, radix: number): Index {
    const max = Math.min(radix - 1, Math.floor(of.max / divisor));
    return Index.#atom({ kind: "digit", of, divisor, radix, key: `(${of.key}/${divisor}%${radix})`, max });
  }

  /** Joins two neighbouring digits of one number, as in 4·⌊i/4⌋ + i mod 4 = i. */
  static #joinDigits(terms: readonly Term[], offset: number): Index | undefined {
    for (const low of terms) {
      if (low.atom.kind !== "digit") continue;
      const { of, divisor, radix } = low.atom;
      for (const high of terms) {
        if (high.atom.kind !== "digit" || high.scale !== low.scale * radix) continue;
        if (high.atom.of.key !== of.key || high.atom.divisor !== divisor * radix) continue;
        const others = terms.filter((term) => term !== low && term !== high);
        return Index.sum(others, offset).plus(of.#digitAt(divisor, radix * high.atom.radix).times(low.scale));
      }
    }
    return undefined;
  }

  #digitAt(divisor: number, radix: number): Index {
    return radix === Infinity ? this.div(divisor) : this.div(divisor).mod(radix);
  }

  /** this = unit · quotient + rest, where the least value of `rest` is in [0, unit). */
  #split(unit: number): [quotient: Index, rest: Index] {
    const whole = this.terms.filter(({ scale }) => scale % unit === 0);
    const others = this.terms.filter(({ scale }) => scale % unit !== 0);
    const rest = new Index(others, this.offset);
    const carry = Math.floor(rest.min / unit);
    const scaled = whole.map(({ atom, scale }) => ({ atom, scale: scale / unit }));
    return [Index.sum(scaled, carry), rest.plus(-carry * unit)];
  }

  /** this = unit · coarse + fine, where `unit` divides `multiple` and `fine` stays below it. */
  #factor(multiple: number): { unit: number; coarse: Index; fine: Index } | undefined {
    let unit = multiple;
    for (const { scale } of this.terms) {
      unit = gcd(unit, scale);
      if (unit === 1) break;
      const [coarse, fine] = this.#split(unit);
      if (fine.max < unit) return { unit, coarse, fine };
    }
    return undefined;
  }

  /** This index as a digit that can be cut at `unit`: of the number it came from if possible, else of itself. */
  #asDigit(unit: number): { of: Index; divisor: number; radix: number } {
    const [{ atom, scale }] = this.terms;
    const alone = this.terms.length === 1 && scale === 1 && this.offset === 0;
    if (alone && atom.kind === "digit" && (atom.radix === Infinity || atom.radix % unit === 0)) return atom;
    return { of: this, divisor: 1, radix: Infinity };
  }
}

function axesOfAtom(atom: Atom): string[] {
  return atom.kind === "axis" ? [atom.key] : [...atom.of.axes];
}

/** The row-major position of `position` in `shape`. */
export function flatten(position: readonly Index[], shape: readonly number[]): Index {
  return position.reduce((flat, index, axis) => flat.times(shape[axis]).plus(index), Index.constant(0));
}

export function unflatten(flat: Index, shape: readonly number[]): Index[] {
  const position: Index[] = [];
  for (const size of shape.toReversed()) {
    position.unshift(flat.mod(size));
    flat = flat.div(size);
  }
  return position;
}
