// Checks encoded rows against what the model demands of them.

import type { Constraint } from "../gradientmachine/index.js";
import { valuesIn } from "./rows.js";
import type { Rows, Sequences } from "./store.js";

interface Violation {
  readonly row: number;
  readonly input: string;
  /** The index of the bad value, among those of its row. */
  readonly offset: number;
  readonly expected: string;
  readonly found: string;
}

/** The violations of each constraint in turn. A constraint on an input that `rows` lack is ignored. */
export function* findViolations(rows: Rows, constraints: readonly Constraint[]): Generator<Violation> {
  for (const constraint of constraints) {
    const { input, why } = constraint;
    if (!Object.hasOwn(rows.values, input)) continue;
    if ("below" in constraint) {
      yield* rangeViolations(rows, input, -Infinity, constraint.below - 1, `an id below ${constraint.below} (${why})`);
    } else if ("atLeast" in constraint) {
      const { atLeast, atMost = Infinity } = constraint;
      const range = atMost === Infinity ? `at least ${atLeast}` : `a number from ${atLeast} to ${atMost}`;
      yield* rangeViolations(rows, input, atLeast, atMost, `${range} (${why})`);
    } else if ("longest" in constraint) {
      const { starts } = rows.values[input] as Sequences;
      const expected = `at most ${constraint.longest} tokens (${why})`;
      for (let row = 0; row < rows.count; row++) {
        const length = starts[row + 1] - starts[row];
        if (length > constraint.longest) yield { row, input, offset: 0, expected, found: String(length) };
      }
    } else {
      const other = "sameLengthAs" in constraint ? constraint.sameLengthAs : constraint.alignsWithin;
      if (Object.hasOwn(rows.values, other)) yield* lengthViolations(rows, constraint, other);
    }
  }
}

function* rangeViolations(rows: Rows, input: string, min: number, max: number, expected: string): Generator<Violation> {
  const encoded = rows.values[input];
  const values = valuesIn(encoded);
  const startOf = (row: number): number =>
    "starts" in encoded ? encoded.starts[row] * encoded.width : row * (encoded.length / rows.count);
  for (let row = 0; row < rows.count; row++) {
    const start = startOf(row);
    const end = startOf(row + 1);
    let at = start;
    // NaN is a label that the row lacks.
    while (at < end && !(values[at] < min || values[at] > max)) at++;
    if (at === end) continue;
    const found = values instanceof Float32Array ? Number(values[at].toPrecision(7)) : values[at];
    yield { row, input, offset: at - start, expected, found: String(found) };
  }
}

function* lengthViolations(rows: Rows, constraint: Constraint, other: string): Generator<Violation> {
  const { input, why } = constraint;
  const { values, starts } = rows.values[input] as Sequences;
  const otherStarts = (rows.values[other] as Sequences).starts;
  for (let row = 0; row < rows.count; row++) {
    const length = starts[row + 1] - starts[row];
    const otherLength = otherStarts[row + 1] - otherStarts[row];
    if ("sameLengthAs" in constraint) {
      if (length === otherLength) continue;
      yield {
        row,
        input,
        offset: 0,
        expected: `a length of ${otherLength}, as ${other} has (${why})`,
        found: String(length),
      };
    } else {
      let repeats = 0;
      for (let at = starts[row] + 1; at < starts[row + 1]; at++) if (values[at] === values[at - 1]) repeats++;
      if (length + repeats <= otherLength) continue;
      const expected = `tokens and adjacent repeats that fit the length of ${other}, ${otherLength} (${why})`;
      yield { row, input, offset: 0, expected, found: `${length} + ${repeats}` };
    }
  }
}
