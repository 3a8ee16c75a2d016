// Reorders an earlier model's weights to match the job's columns and classes. A new column starts with no effect, so
// the model predicts as it did; a new class is initialized as in a new model.

import { product } from "../../compute/index.js";
import type { Encoding } from "../../data/index.js";
import { UsageError } from "../../files/index.js";
import { type Axes, axesOf, isWithin, type Network, type TensorSpec } from "../../gradientmachine/index.js";
import { buildNetwork, type Job, withCodeFrom } from "../../job/index.js";
import { AVERAGES } from "../../optimizers/index.js";
import { concatChunks, initialValues } from "../state.js";
import { tensorSpecs } from "../weights/match.js";
import { computedTensor, LazyStateDict, lazyTensors, readValues } from "../weights/state-dict.js";
import type { LazyTensor, StateDict } from "../weights/state-dict.js";
import { columnChange, isExtension, isUnchanged, segmentIndexMap, valueChange } from "./index-maps.js";
import type { IndexMap, Reindexing } from "./index-maps.js";
import { earlierLayer, type WarmStart } from "./warm-start.js";

/** The job that is to take the weights, with the encoding and the network that its data gave it. */
export interface WarmStartTarget {
  readonly job: Job;
  readonly encoding: Encoding;
  readonly network: Network;
}

/** A reordering of one axis of a tensor. New rows come from the initializer, and new columns are zeros. */
interface AxisMove {
  readonly axis: number;
  readonly indexMap: IndexMap;
}

type InputChanges = Record<"columns" | "values", Map<string, Reindexing>>;

/** `tableStep` is the steps that the earlier model's tables had taken. Closing the result closes `weights`. */
export function alignWeights(
  file: string,
  weights: StateDict,
  warmStart: WarmStart,
  target: WarmStartTarget,
  tableStep: number,
): { tensors: StateDict; notes: string[] } {
  const { model, earlierInputs, names, reset } = warmStart;
  const changes = findChanges(warmStart, target);
  const hasSameInputs = [target.encoding, model.encoding].every(
    (all) => Object.keys(all).length === earlierInputs.size,
  );
  if (hasSameInputs && changes.columns.size + changes.values.size + reset.length === 0)
    return { tensors: weights, notes: [] };

  const tensors = lazyTensors(weights);
  for (const name of tensors.keys())
    if (reset.some((layer) => isWithin(name, earlierLayer(names, layer)))) tensors.delete(name);

  const axes = axesOf(target.network);
  checkPositional(axes, changes, target.job, file);
  const earlier = axesOf(buildNetwork(withCodeFrom(target.job, model.job), model.encoding));
  const notes: string[] = [];
  for (const spec of tensorSpecs(target.network)) {
    const source = names.get(spec.name) ?? spec.name;
    const stored = tensors.get(source);
    if (stored?.shape.length !== spec.shape.length) continue;
    const moves = findMoves(spec, source, stored, { axes, earlier, changes, warmStart });
    if (moves.length === 0 || movedShape(stored, moves).join() !== spec.shape.join()) continue;

    const first = (): Promise<Float32Array> => concatChunks(initialValues(spec, { seed: target.job.train.seed }));
    for (const [name, held] of [...tensors].filter(([one]) => isWithin(one, source))) {
      const part = name.slice(source.length + 1);
      // An average of the weights restarts from the weights.
      if (AVERAGES.some((slot) => slot === part)) tensors.delete(name);
      else if (part === "") tensors.set(name, applyMoves(held, moves, first));
      else if (held.dtype === "F32") tensors.set(name, applyMoves(held, moves, part === "lastStep" ? tableStep : 0));
    }
    notes.push(...moves.map((move) => describeMove(spec.name, move, stored.shape[move.axis])));
  }
  return { tensors: new LazyStateDict(file, tensors, weights), notes };
}

function findChanges({ model, earlierInputs, inputs }: WarmStart, { job, encoding }: WarmStartTarget): InputChanges {
  const changes: InputChanges = { columns: new Map(), values: new Map() };
  for (const [name, earlierName] of earlierInputs) {
    const now = encoding[name];
    const before = model.encoding[earlierName];
    const columns = columnChange(now, before);
    // A label that is now scaled in another way, or is of another type, has nothing in common with the earlier one.
    const isOther = !Object.hasOwn(inputs, name) && job.inputs[name].type !== "text";
    const values = isOther ? { indexMap: new Int32Array(), earlier: 0 } : valueChange(now, before);
    if (columns) changes.columns.set(name, columns);
    if (values) changes.values.set(name, values);
  }
  return changes;
}

function checkPositional({ positional }: Axes, changes: InputChanges, { init }: Job, file: string): void {
  for (const { layer, input, of } of positional) {
    const change = changes[of].get(input);
    if (!change || isExtension(change.indexMap) || init.fresh.some((entry) => isWithin(layer, entry))) continue;
    throw new UsageError(
      `inputs.${input}: its ${of} are in other places than in ${file}, and layer ${layer} knows them by their places. ` +
        "Keep the earlier ones as they were, with any new ones last, or list that layer in the job's init.fresh",
    );
  }
}

interface MoveContext {
  readonly axes: Axes;
  readonly earlier: Axes;
  readonly changes: InputChanges;
  readonly warmStart: WarmStart;
}

/** At most one move for each axis; a shared tensor follows its first layer. `source` is the tensor's earlier name. */
function findMoves(spec: TensorSpec, source: string, stored: LazyTensor, context: MoveContext): AxisMove[] {
  const { axes, earlier, changes, warmStart } = context;
  const moves = new Map<number, AxisMove>();
  for (const { axis, input, offset } of axes.values.filter(({ tensor }) => tensor === spec.name)) {
    const change = changes.values.get(input);
    if (!change || moves.has(axis)) continue;
    const indexMap = new Int32Array(spec.shape[axis]).fill(-1);
    const before = earlier.values.find((other) => other.tensor === source && other.axis === axis);
    // With two classes and one logit, the logit is the second class's.
    const earlierOffset = change.earlier === 2 && stored.shape[axis] === 1 ? -1 : before ? before.offset : offset;
    if (offset !== undefined && earlierOffset !== undefined && change.earlier > 0) {
      // Ids past the earlier ones keep any spare rows that an embedding had for them.
      const hasGrown = isExtension(change.indexMap) && change.indexMap.length > change.earlier;
      const kept = offset !== earlierOffset ? 0 : hasGrown ? stored.shape[axis] : offset;
      for (let at = 0; at < Math.min(kept, indexMap.length); at++) indexMap[at] = at;
      for (const [at, from] of change.indexMap.entries()) if (from >= 0) indexMap[offset + at] = earlierOffset + from;
    }
    moves.set(axis, { axis, indexMap });
  }
  for (const { axis, segments } of axes.features.filter(({ tensor }) => tensor === spec.name)) {
    const before = earlier.features.find((other) => other.tensor === source && other.axis === axis);
    const indexMap = segmentIndexMap(segments, before?.segments ?? [], changes.columns, ({ source: name, isInput }) =>
      isInput ? warmStart.earlierInputs.get(name) : earlierLayer(warmStart.names, name),
    );
    if (indexMap && !moves.has(axis)) moves.set(axis, { axis, indexMap });
  }
  return [...moves.values()].filter(({ axis, indexMap }) => !isUnchanged(indexMap, stored.shape[axis]));
}

const movedShape = ({ shape }: LazyTensor, moves: readonly AxisMove[]): number[] =>
  moves.reduce((all, { axis, indexMap }) => all.with(axis, indexMap.length), shape);

/** A new entry is `fill`, or is taken from the whole tensor that `fill` gives. */
function applyMoves(
  tensor: LazyTensor,
  moves: readonly AxisMove[],
  fill: number | (() => Promise<Float32Array>),
): LazyTensor {
  const shape = movedShape(tensor, moves);
  const [rows, columns] = [0, 1].map((axis) => moves.find((move) => move.axis === axis));
  return computedTensor(shape, async () => {
    const before = await readValues(tensor);
    const values = typeof fill === "number" ? new Float32Array(product(shape)).fill(fill) : await fill();
    const [height, width = 1] = shape;
    const depth = product(shape.slice(2));
    for (let row = 0; row < height; row++) {
      const fromRow = rows?.indexMap[row] ?? row;
      for (let column = 0; column < width && fromRow >= 0; column++) {
        const fromColumn = columns?.indexMap[column] ?? column;
        const to = (row * width + column) * depth;
        const from = (fromRow * (tensor.shape[1] ?? 1) + fromColumn) * depth;
        for (let j = 0; j < depth; j++) values[to + j] = fromColumn < 0 ? 0 : before[from + j];
      }
    }
    return values;
  });
}

function describeMove(tensor: string, { indexMap, axis }: AxisMove, earlier: number): string {
  const kept = indexMap.reduce((count, earlierIndex) => count + Number(earlierIndex >= 0), 0);
  const entries = axis === 0 ? "rows" : "columns";
  return `${tensor} keeps ${kept} of its ${earlier} ${entries}, matched by name, and has ${indexMap.length - kept} new ones`;
}
