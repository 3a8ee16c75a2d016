// Whether the rows of a graph's result, which are its first axis, are each computed from their own row alone.

import { product, range } from "../arithmetic.js";
import { Index } from "./indexing.js";
import { keepsStepsApart } from "./loop.js";
import { dependencyOrder, type Shape, type Tensor } from "./tensor.js";

/** For each element: the row that it depends on, counted from 1, or NO_ROW or SEVERAL_ROWS. */
type Owners = Uint8Array;
const NO_ROW = 0;
const SEVERAL_ROWS = 255;

const join = (a: number, b: number): number => (a === b || b === NO_ROW ? a : a === NO_ROW ? b : SEVERAL_ROWS);

/** The `sources` have the same rows as `result`, fewer than 255. The graph has no loop and no lookup. */
export function keepsRowsApart(result: Tensor, sources: readonly Tensor[]): boolean {
  const [rows] = result.shape;
  const reached = new Set(sources);
  for (const tensor of dependencyOrder([result]))
    if (tensor.inputs.some((input) => reached.has(input))) reached.add(tensor);
  // Most formulas keep the rows outermost throughout, which shows without a look at any element.
  if ([...reached].every((tensor) => keepsStepsApart(tensor, rows, reached))) return true;

  const rowOf = ({ size }: Tensor, element: number): number => 1 + Math.floor(element / (size / rows));
  const owners = new Map(
    sources.map((source) => [source, new Uint8Array(source.size).map((_, i) => rowOf(source, i))]),
  );
  const ownersOf = (tensor: Tensor): Owners => owners.get(tensor) ?? new Uint8Array(tensor.size);
  for (const tensor of reached)
    if (!owners.has(tensor)) owners.set(tensor, follow(tensor, tensor.inputs.map(ownersOf)));
  return ownersOf(result).every((owner, i) => owner === NO_ROW || owner === rowOf(result, i));
}

function follow({ primitive, inputs, shape, size }: Tensor, given: readonly Owners[]): Uint8Array<ArrayBuffer> {
  const owners = new Uint8Array(size);
  const from = inputs[0].shape;
  switch (primitive.kind) {
    case "view": {
      const located = primitive.locate(shape.map((length, axis) => Index.axis(String(axis), length)));
      return owners.map((_, i) => {
        const position = positionOf(i, shape);
        const places = located.map((index) => index.evaluate(position));
        const isInside = places.every((place, axis) => place >= 0 && place < from[axis]);
        return isInside ? given[0][places.reduce((flat, place, axis) => flat * from[axis] + place, 0)] : NO_ROW;
      });
    }
    case "reduce":
      given[0].forEach((owner, i) => {
        const position = positionOf(i, from);
        const to = shape.reduce((flat, length, axis) => flat * length + (position[axis] % length), 0);
        owners[to] = join(owners[to], owner);
      });
      return owners;
    case "matmul": {
      const depth = from.at(-1)!;
      const [left, right] = given.map((all) =>
        range(all.length / depth).map((line) => all.subarray(line * depth, (line + 1) * depth).reduce(join)),
      );
      const width = shape.at(-1)!;
      const matrix = product(shape.slice(-2));
      return owners.map((_, i) =>
        join(left[Math.floor(i / width)], right[Math.floor(i / matrix) * width + (i % width)]),
      );
    }
    default:
      return given.reduce<typeof owners>((all, input) => all.map((owner, i) => join(owner, input[i])), owners);
  }
}

function positionOf(element: number, shape: Shape): Record<string, number> {
  const position: Record<string, number> = {};
  for (let axis = shape.length - 1; axis >= 0; axis--) {
    position[axis] = element % shape[axis];
    element = Math.floor(element / shape[axis]);
  }
  return position;
}
