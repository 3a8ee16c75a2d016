// The reference: the graph evaluated one node at a time in float64. It is slow and plain on purpose, and shares no
// lowering, fusion or schedule with the back ends that it checks.

import { Index } from "./graph/indexing.js";
import { identities, operations } from "./graph/operations.js";
import { dependencyOrder, type Shape, type Tensor } from "./graph/tensor.js";

/** The values of `outputs`, given those of the variables. A variable that is not given holds zeros. */
export function evaluateReference(
  outputs: readonly Tensor[],
  variables: ReadonlyMap<Tensor, ArrayLike<number>>,
): Float64Array[] {
  const values = new Map<Tensor, Float64Array>();
  const compute = (tensor: Tensor): void => {
    const inputs = tensor.inputs.map((input) => values.get(input)!);
    const result = new Float64Array(tensor.size);
    if (tensor.primitive.kind === "variable") result.set(variables.get(tensor) ?? []);
    else if (tensor.primitive.kind === "previous") delay(tensor, values, result);
    else evaluate(tensor, inputs, result);
    values.set(tensor, result);
  };
  for (const tensor of dependencyOrder(outputs)) {
    const { loop } = tensor;
    if (!loop) compute(tensor);
    // Each iteration over the stacked steps makes one more of them right.
    else if (tensor === loop.body[0]) for (let turn = 0; turn < loop.steps; turn++) loop.body.forEach(compute);
  }
  return outputs.map((output) => values.get(output)!);
}

function delay(state: Tensor, values: ReadonlyMap<Tensor, Float64Array>, result: Float64Array): void {
  const { steps, reverse, previous, next } = state.loop!;
  const known = values.get(next[previous.indexOf(state)]);
  const step = state.size / steps;
  if (known) result.set(reverse ? known.subarray(step) : known.subarray(0, state.size - step), reverse ? 0 : step);
}

function evaluate({ primitive, shape, inputs }: Tensor, operands: Float64Array[], result: Float64Array): void {
  const [a, b = a, c = a, d = a] = operands;
  switch (primitive.kind) {
    case "variable":
    case "previous":
      return;
    case "constant":
      return void result.fill(primitive.value);
    case "iota":
      return result.forEach((_, i) => (result[i] = i));
    case "contiguous":
      return result.set(a);
    case "elementwise": {
      const operation: (a: number, b: number, c: number) => number = operations[primitive.operation].evaluate;
      for (let i = 0; i < result.length; i++) result[i] = operation(a[i], b[i], c[i]);
      return;
    }
    case "view": {
      const source = inputs[0].shape;
      const located = primitive.locate(shape.map((size, axis) => Index.axis(String(axis), size)));
      return forEachPosition(shape, (position, i) => {
        let flat = 0;
        for (let axis = 0; axis < source.length; axis++) {
          const place = located[axis].evaluate(position);
          flat = place >= 0 && place < source[axis] ? flat * source[axis] + place : NaN;
        }
        result[i] = Number.isNaN(flat) ? (primitive.fill ?? NaN) : a[flat];
      });
    }
    case "reduce":
      result.fill(identities[primitive.reducer]);
      return forEachPosition(inputs[0].shape, (position, i) => {
        const flat = shape.reduce((at, size, axis) => at * size + (position[axis] % size), 0);
        result[flat] = operations[primitive.reducer].evaluate(result[flat], a[i], 0);
      });
    case "gather":
      return forEachPosition(shape, ({ 0: row, 1: column }, i) => {
        result[i] = a[Math.min(b[row], inputs[0].shape[0] - 1) * shape[1] + column];
      });
    case "segmentSum":
      return forEachPosition(shape, ({ 0: id, 1: column }, i) => {
        for (let j = c[id]; j < d[id]; j++) result[i] += a[b[j] * shape[1] + column];
      });
    case "matmul":
      return multiply(a, b, inputs[1].shape, result);
    case "fusedMatmul": {
      const [count] = shape;
      const size = result.length / count;
      for (let i = 0; i < count; i++)
        multiply(operands[count + i], operands[i], inputs[i].shape, result.subarray(i * size, (i + 1) * size));
      return;
    }
    case "fusedLogSumExp": {
      const length = a.length / result.length;
      return result.forEach((_, i) => {
        const row = a.subarray(i * length, (i + 1) * length);
        const peak = row.reduce((largest, value) => Math.max(largest, value));
        result[i] = peak + Math.log(row.reduce((total, value) => total + Math.exp(value - peak), 0));
      });
    }
  }
}

/** a·bᵀ, or a batch of those. */
function multiply(a: Float64Array, b: Float64Array, shapeOfB: Shape, result: Float64Array): void {
  const [n, depth] = shapeOfB.slice(-2);
  const m = a.length / depth / (b.length / (n * depth));
  result.forEach((_, i) => {
    const row = Math.floor(i / n);
    const column = Math.floor(row / m) * n + (i % n);
    let total = 0;
    for (let k = 0; k < depth; k++) total += a[row * depth + k] * b[column * depth + k];
    result[i] = total;
  });
}

function forEachPosition(shape: Shape, visit: (position: Record<string, number>, flat: number) => void): void {
  const position: Record<string, number> = {};
  let flat = 0;
  const walk = (axis: number): void => {
    if (axis === shape.length) return visit(position, flat++);
    for (position[axis] = 0; position[axis] < shape[axis]; position[axis]++) walk(axis + 1);
  };
  walk(0);
}
