// Checks that a user's layer of sequences looks no further than it declares. A mask hides a token by value and not by the
// shape of the graph, so the formula is run on a few short sequences that differ in one way each.

import * as t from "../compute/index.js";
import type { CustomSequence } from "./layers/custom.js";

/** A run of a formula on [rows, steps, ...]. */
export interface SequenceTrace {
  readonly inputs: readonly t.Tensor[];
  readonly sequence: CustomSequence;
  readonly noise: readonly t.Tensor[];
  readonly result: t.Tensor;
}

/** A sequence of `length` tokens, which are always the same but for the one that is `changed`. */
interface Probe {
  readonly length: number;
  readonly changed?: number;
}

const LENGTH = 5;
const PADDED_LENGTH = 7;
const WHOLE: Probe = { length: LENGTH };
const PROBES: readonly Probe[] = [
  { ...WHOLE, changed: 0 },
  { ...WHOLE, changed: 2 },
  { ...WHOLE, changed: 4 },
  { length: 3 },
];
/** Far above float64's rounding. */
const TOLERANCE = 1e-9;

/** What the formula does that `[from, to]` rules out, if anything. The words follow the layer's name. */
export function fieldViolationOf(
  traceOn: (rows: number, steps: number) => SequenceTrace,
  [from, to]: readonly [number, number],
): string | undefined {
  const [whole, ...others] = evaluate(traceOn(1 + PROBES.length, LENGTH), [WHOLE, ...PROBES]);
  const [padded] = evaluate(traceOn(1, PADDED_LENGTH), [WHOLE]);
  const differingIn = (tokens: readonly Float64Array[]): number[] =>
    t.range(tokens.length).filter((step) => differ(tokens[step], whole[step]));
  if (differingIn(padded).length > 0)
    return "depends on how far its batch is padded. Hide the steps past `layer.sequence.lengths`, and use no number of steps as a value";
  for (const [i, { length, changed }] of PROBES.entries()) {
    for (const step of differingIn(others[i])) {
      const offset = (changed ?? length) - step;
      if (offset <= to && (offset >= from || changed === undefined)) continue;
      const seen = changed === undefined ? "where its sequence ends" : `the token at offset ${offset}`;
      return `lets a token see ${seen}, which is outside its receptiveField, [${from}, ${to}]`;
    }
  }
  return undefined;
}

function differ(a: Float64Array, b: Float64Array): boolean {
  return (
    a.length !== b.length || a.some((value, i) => Math.abs(value - b[i]) > TOLERANCE * Math.max(1, Math.abs(value)))
  );
}

/** For each probe, the result at each of its tokens. All values are positive, so that no logarithm or ReLU hides a change. */
function evaluate({ inputs, sequence, noise, result }: SequenceTrace, probes: readonly Probe[]): Float64Array[][] {
  const [, steps] = result.shape;
  const values = new Map<t.Tensor, ArrayLike<number>>([
    [sequence.lengths, probes.map(({ length }) => length)],
    [sequence.positions, probes.flatMap(() => t.range(steps))],
    ...noise.map((x) => [x, new Float32Array(x.size).fill(0.5)] as const),
  ]);
  for (const x of inputs) {
    const width = t.product(x.shape.slice(2));
    const tokens = new Float32Array(x.size);
    for (const [row, { length, changed }] of probes.entries())
      for (let step = 0; step < length; step++)
        tokens.set(uniform(width, 1, `${x.label} ${step} ${step === changed}`), (row * steps + step) * width);
    values.set(x, tokens);
  }
  for (const x of t.dependencyOrder([result]))
    if (x instanceof t.Variable && !values.has(x))
      values.set(x, uniform(x.size, x.shape.length > 1 ? x.size ** -0.5 : 1, x.label));

  const [all] = t.evaluateReference([result], values);
  const width = t.product(result.shape.slice(2));
  return probes.map(({ length }, row) =>
    t.range(length).map((step) => all.subarray((row * steps + step) * width, (row * steps + step + 1) * width)),
  );
}

function uniform(size: number, scale: number, seed: string): Float32Array {
  const random = new t.Random(seed);
  return new Float32Array(size).map(() => scale * random.uniform());
}
