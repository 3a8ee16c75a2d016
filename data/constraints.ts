// Checks encoded rows against what the model demands of them.

import type { Constraint } from "../gradientmachine/index.js";
import { valuesIn } from "./rows.js";
import type { Rows, Sequences } from "./store.js";

export interface Breach {
  readonly row: number;
  readonly input: string;
  /** The place of the value at fault, among those of its row. */
  readonly offset: number;
  readonly expected: string;
  readonly found: string;
}

/** The breaches of each constraint in turn. A constraint on an input that `rows` lack is ignored. */
export function* breachesIn(rows: Rows, constraints: readonly Constraint[]): Generator<Breach> {
  for (const constraint of constraints) {
    const { input, why } = constraint;
    if (!Object.hasOwn(rows.values, input)) continue;
    if ("below" in constraint) {
      yield* valuesOutside(rows, input, -Infinity, constraint.below - 1, `an id below ${constraint.below} (${why})`);
    } else if ("atLeast" in constraint) {
      const { atLeast, atMost = Infinity } = constraint;
      const range = atMost === Infinity ? `at least ${atLeast}` : `a number from ${atLeast} to ${atMost}`;
      yield* valuesOutside(rows, input, atLeast, atMost, `${range} (${why})`);
    } else if ("longest" in constraint) {
      const { starts } = rows.values[input] as Sequences;
      const expected = `at most ${constraint.longest} tokens (${why})`;
      for (let row = 0; row < rows.count; row++) {
        const length = starts[row + 1] - starts[row];
        if (length > constraint.longest) yield { row, input, offset: 0, expected, found: String(length) };
      }
    } else {
      const other = "sameLengthAs" in constraint ? constraint.sameLengthAs : constraint.alignsWithin;
      if (Object.hasOwn(rows.values, other)) yield* lengthsAmiss(rows, constraint, other);
    }
  }
}

function* valuesOutside(rows: Rows, input: string, least: number, most: number, expected: string): Generator<Breach> {
  const held = rows.values[input];
  const values = valuesIn(held);
  const startOf = (row: number): number =>
    "starts" in held ? held.starts[row] * held.width : row * (held.length / rows.count);
  for (let row = 0; row < rows.count; row++) {
    const start = startOf(row);
    const end = startOf(row + 1);
    let at = start;
    while (at < end && values[at] >= least && values[at] <= most) at++;
    if (at === end) continue;
    const found = values instanceof Float32Array ? Number(values[at].toPrecision(7)) : values[at];
    yield { row, input, offset: at - start, expected, found: String(found) };
  }
}

function* lengthsAmiss(rows: Rows, constraint: Constraint, other: string): Generator<Breach> {
  const { input, why } = constraint;
  const { values, starts } = rows.values[input] as Sequences;
  const otherStarts = (rows.values[other] as Sequences).starts;
  for (let row = 0; row < rows.count; row++) {
    const length = starts[row + 1] - starts[row];
    const room = otherStarts[row + 1] - otherStarts[row];
    if ("sameLengthAs" in constraint) {
      if (length === room) continue;
      yield { row, input, offset: 0, expected: `a length of ${room}, as ${other} has (${why})`, found: String(length) };
    } else {
      let repeats = 0;
      for (let at = starts[row] + 1; at < starts[row + 1]; at++) if (values[at] === values[at - 1]) repeats++;
      if (length + repeats <= room) continue;
      const expected = `tokens and adjacent repeats that fit the length of ${other}, ${room} (${why})`;
      yield { row, input, offset: 0, expected, found: `${length} + ${repeats}` };
    }
  }
}
