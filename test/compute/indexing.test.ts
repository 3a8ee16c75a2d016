// The symbolic indices, which simplify as they are built, against the same arithmetic on plain integers.
import fc from "fast-check";
import { expect, test } from "vitest";
import { product, range } from "../../dist/compute/index.js";
import { flatten, Index, unflatten } from "../../dist/compute/graph/indexing.js";

type Position = Record<string, number>;

interface Formula {
  index: Index;
  value: (at: Position) => number;
}

const floorMod = (x: number, n: number) => x - n * Math.floor(x / n);

/** Each makes a formula from the last one, an earlier one, and a number from 1 to 12. */
const steps: ((a: Formula, b: Formula, n: number) => Formula)[] = [
  (a, b) => ({ index: a.index.plus(b.index), value: (at) => a.value(at) + b.value(at) }),
  (a, b, n) => ({ index: a.index.times(n).plus(b.index), value: (at) => a.value(at) * n + b.value(at) }),
  (a, _, n) => ({ index: a.index.plus(n - 6), value: (at) => a.value(at) + n - 6 }),
  (a, _, n) => ({ index: a.index.times(n - 6), value: (at) => a.value(at) * (n - 6) }),
  (a, _, n) => ({ index: a.index.div(n), value: (at) => Math.floor(a.value(at) / n) }),
  (a, _, n) => ({ index: a.index.mod(n), value: (at) => floorMod(a.value(at), n) }),
  (a, _, n) => ({ index: a.index.clamp(n), value: (at) => Math.max(0, Math.min(n - 1, a.value(at))) }),
  (a, _, n) => ({
    index: a.index.div(n).mod(3).times(n).plus(a.index.mod(n)),
    value: (at) => floorMod(a.value(at), 3 * n),
  }),
];

const side = fc.integer({ min: 1, max: 12 });
const recipes = fc.array(fc.tuple(fc.constantFrom(...steps.keys()), fc.nat(9), side), { minLength: 1, maxLength: 8 });

function follow(recipe: [number, number, number][], sizes: Position): Formula {
  const made = Object.entries(sizes).map(([name, size]): Formula => ({
    index: Index.axis(name, size),
    value: (at) => at[name],
  }));
  for (const [step, other, n] of recipe) made.push(steps[step](made.at(-1)!, made[other % made.length], n));
  return made.at(-1)!;
}

const sizes = fc.record({ i: side, j: fc.integer({ min: 1, max: 36 }) });
const positionsIn = (size: Position) => range(size.i).flatMap((i) => range(size.j).map((j) => ({ i, j })));
const SETTINGS = { seed: 1, numRuns: 3000 };

test("an index has the value of its formula, within its bounds", () => {
  const property = fc.property(sizes, recipes, (size, recipe) => {
    const { index, value } = follow(recipe, size);
    return positionsIn(size).every(
      (at) => index.evaluate(at) === value(at) && index.min <= value(at) && value(at) <= index.max,
    );
  });
  fc.assert(property, SETTINGS);
});

test("substituting an index for an axis composes the formulas", () => {
  const property = fc.property(sizes, recipes, recipes, (size, outerRecipe, innerRecipe) => {
    const [outer, inner] = [follow(outerRecipe, size), follow(innerRecipe, size)];
    const composed = outer.index.substitute({ j: inner.index.mod(size.j) });
    return positionsIn(size).every(
      (at) => composed.evaluate(at) === outer.value({ i: at.i, j: floorMod(inner.value(at), size.j) }),
    );
  });
  fc.assert(property, SETTINGS);
});

test("a partition adds up, and a stride holds at every step", () => {
  const property = fc.property(sizes, recipes, (size, recipe) => {
    const { index, value } = follow(recipe, size);
    const [[dependent, rest], stride] = [index.partition("j"), index.strideAlong("j")];
    return positionsIn(size).every(
      (at) =>
        dependent.evaluate(at) + rest.evaluate({ i: at.i }) === value(at) &&
        (stride === undefined || value(at) === value({ i: at.i, j: 0 }) + stride * at.j),
    );
  });
  fc.assert(property, SETTINGS);
});

test("flattening undoes unflattening, leaving no division behind", () => {
  const property = fc.property(fc.array(side, { minLength: 1, maxLength: 5 }), (shape) => {
    const flat = Index.axis("flat", product(shape));
    expect(flatten(unflatten(flat, shape), shape).key).toBe(flat.key);
    const position = shape.map((size, axis) => Index.axis(`axis${axis}`, size));
    expect(unflatten(flatten(position, shape), shape).map(({ key }) => key)).toEqual(position.map(({ key }) => key));
  });
  fc.assert(property, { seed: 1, numRuns: 300 });
});
