// An f32 matmul on f16 matrix units (Ootomo and Yokota, 2022). The kernel splits each value into a high and a low f16, and
// sums low·high + high·low + high·high. This gives it the scales that bring its operands into f16's range, and undoes them.

import { sumOf } from "../arithmetic.js";
import { isFinite, max, min, mul, where } from "../graph/elementwise.js";
import { contiguous } from "../graph/primitives.js";
import { Tensor } from "../graph/tensor.js";
import { broadcast, transpose } from "../graph/views.js";
import type { Target } from "./kernel.js";
import type { OrderedGraph } from "./ordered-graph.js";
import { isFused, partsOfWeights, weightsIn } from "./placement.js";
import { findSource, type Scales, scalesOf } from "./scales.js";

/** Replaces the matmuls that `target` expects to be faster so. Attention's scores belong to a kernel of their own, and stay. */
export function emulateF32(graph: OrderedGraph, target: Target): OrderedGraph {
  const scores = new Set(
    graph.order
      .filter(isFused)
      .flatMap(weightsIn)
      .flatMap((weights) => partsOfWeights(weights)),
  );
  const chunks = new Map(graph.order.map((tensor) => [tensor, !scores.has(tensor) && chunkFor(tensor, target)]));
  if (![...chunks.values()].some(Boolean)) return graph;
  // The chunks of a large matmul share the scales of its weight.
  const weights = new Map<Tensor, Map<boolean, Scales>>();
  return graph.rewrite((tensor, copyOf) => {
    const emulatedChunk = chunks.get(tensor);
    if (!emulatedChunk) return undefined;
    const [a, b] = tensor.inputs.map(copyOf);
    const scalesSteps = isPlain(a) && isPlain(b);
    const known = weights.get(b) ?? new Map<boolean, Scales>();
    const right = known.get(scalesSteps) ?? scalesOf(b, scalesSteps);
    weights.set(b, known.set(scalesSteps, right));
    // A step's scale moves from one operand to the other, so a large feature with a small weight hides no other.
    const { steps } = right;
    const left = scalesOf(steps ? times(a, steps.inverses) : a);
    const pairs = steps
      ? [steps.inverses, right.rows.factors, left.rows.factors, steps.factors]
      : [left.rows.factors, right.rows.factors];
    const scales = pairs.map((factors, i) => broadcast(factors, [a, b][i % 2].shape));
    const scaled = new Tensor({ kind: "matmul", emulatedChunk }, [a, b, ...scales], tensor.shape, "f32");
    // In this order, nothing overflows or underflows unless the result does. The `where` keeps a driver from multiplying
    // the two inverses first.
    const inverses = [left.rows.inverses, transpose(right.rows.inverses)] as const;
    const result = mul(where(isFinite(scaled), mul(scaled, min(...inverses)), scaled), max(...inverses));
    // It is stored as any matmul's is, so that its readers need not bind the scales.
    return contiguous(result);
  });
}

/** How much of a matmul's depth each part should sum, if it is to be emulated. */
function chunkFor({ primitive, inputs, shape, size, loop }: Tensor, target: Target): number | undefined {
  if (primitive.kind !== "matmul" || loop) return undefined;
  const [m, n] = shape.slice(-2);
  const operandSize = sumOf(inputs.map((operand) => findSource(operand).source.size));
  return target.emulatedChunk({ batch: size / (m * n), m, n, k: inputs[0].shape.at(-1)! }, operandSize);
}

// What follows works beneath an operand's transposes, so that its values are read in the order in which they lie in memory.

const orderOf = ({ primitive, loop }: Tensor): readonly number[] | undefined =>
  primitive.kind === "view" && primitive.view.kind === "transpose" && !loop ? primitive.view.order : undefined;

/** Whether an operand is its own source, but for transposes. */
const isPlain = (x: Tensor): boolean => (orderOf(x) ? isPlain(x.inputs[0]) : findSource(x).source === x);

function times(x: Tensor, factor: Tensor): Tensor {
  const order = orderOf(x);
  if (!order) return mul(x, factor);
  const inverse = order.map((_, axis) => order.indexOf(axis));
  return transpose(times(x.inputs[0], transpose(factor, inverse)), order);
}
