// Moves an earlier model's weights to where the job has their columns and classes. A new column starts with no effect, so
// the model predicts as it did; a new class starts as it would in a new model.

import { product } from "../../compute/index.js";
import type { Encoding } from "../../data/index.js";
import { UsageError } from "../../files/index.js";
import { type Axes, axesOf, isWithin, type Network, type TensorSpec } from "../../gradientmachine/index.js";
import { type Job, networkOf, withCodeOf } from "../../job/index.js";
import { AVERAGES } from "../../optimizers/index.js";
import { gathered, valuesOf } from "../state.js";
import { tensorsOf } from "../weights/match.js";
import { computed, type Stored, storedIn, StoredWeights, valuesIn, type Weights } from "../weights/weights.js";
import { earlierLayer, type Inheritance } from "./inheritance.js";
import { columnChange, isExtension, isUnchanged, segmentPlaces, valueChange } from "./places.js";
import type { Change, Places } from "./places.js";

/** The job, as its data has turned out. */
export interface Target {
  readonly job: Job;
  readonly encoding: Encoding;
  readonly network: Network;
}

/** The places along one axis of a tensor. New rows take first values, and new columns zeros. */
interface Move {
  readonly axis: number;
  readonly places: Places;
}

type Changes = Record<"columns" | "values", Map<string, Change>>;

/** `age` is the steps that the earlier model's tables had taken. Closing the result closes `weights`. */
export function alignWeights(
  file: string,
  weights: Weights,
  inheritance: Inheritance,
  target: Target,
  age: number,
): { tensors: Weights; notes: string[] } {
  const { model, partners, names, reset } = inheritance;
  const changes = changesOf(inheritance, target);
  const hasSameInputs = [target.encoding, model.encoding].every((all) => Object.keys(all).length === partners.size);
  if (hasSameInputs && changes.columns.size + changes.values.size + reset.length === 0)
    return { tensors: weights, notes: [] };

  const tensors = new Map([...weights.tensors.keys()].map((name) => [name, storedIn(weights, name)]));
  for (const name of tensors.keys())
    if (reset.some((layer) => isWithin(name, earlierLayer(names, layer)))) tensors.delete(name);

  const axes = axesOf(target.network);
  checkPositional(axes, changes, target.job, file);
  const earlier = axesOf(networkOf(withCodeOf(target.job, model.job), model.encoding));
  const notes: string[] = [];
  for (const spec of tensorsOf(target.network)) {
    const source = names.of(spec.name) ?? spec.name;
    const stored = tensors.get(source);
    if (stored?.shape.length !== spec.shape.length) continue;
    const moves = movesOf(spec, stored, { axes, earlier, source, changes, inheritance });
    const shape = moves.reduce((all, { axis, places }) => all.with(axis, places.length), stored.shape);
    if (moves.length === 0 || shape.join() !== spec.shape.join()) continue;

    const first = (): Promise<Float32Array> => gathered(valuesOf(spec, { seed: target.job.train.seed }));
    for (const [name, held] of [...tensors].filter(([one]) => isWithin(one, source))) {
      const part = name.slice(source.length + 1);
      // A mean of weights starts again from the weights.
      if (AVERAGES.some((slot) => slot === part)) tensors.delete(name);
      else if (part === "") tensors.set(name, moved(held, moves, first));
      else if (held.dtype === "F32") tensors.set(name, moved(held, moves, part === "lastStep" ? age : 0));
    }
    notes.push(...moves.map((move) => describeMove(spec.name, move, stored.shape[move.axis])));
  }
  return { tensors: new StoredWeights(file, tensors, weights), notes };
}

function changesOf({ model, partners, inputs }: Inheritance, { job, encoding }: Target): Changes {
  const changes: Changes = { columns: new Map(), values: new Map() };
  for (const [name, partner] of partners) {
    const now = encoding[name];
    const before = model.encoding[partner];
    const columns = columnChange(now, before);
    // A label that is now scaled in another way, or is of another type, has nothing in common with the earlier one.
    const isOther = !Object.hasOwn(inputs, name) && job.inputs[name].type !== "text";
    const values = isOther ? { places: new Int32Array(), earlier: 0 } : valueChange(now, before);
    if (columns) changes.columns.set(name, columns);
    if (values) changes.values.set(name, values);
  }
  return changes;
}

function checkPositional({ positional }: Axes, changes: Changes, { init }: Job, file: string): void {
  for (const { layer, input, of } of positional) {
    const change = changes[of].get(input);
    if (!change || isExtension(change.places) || init.fresh.some((entry) => isWithin(layer, entry))) continue;
    throw new UsageError(
      `inputs.${input}: its ${of} are in other places than in ${file}, and layer ${layer} knows them by their places. ` +
        "Keep the earlier ones as they were, with any new ones last, or list that layer in the job's init.fresh",
    );
  }
}

interface Comparison {
  readonly axes: Axes;
  readonly earlier: Axes;
  /** The earlier model's name for the tensor. */
  readonly source: string;
  readonly changes: Changes;
  readonly inheritance: Inheritance;
}

/** At most one for each axis. A tensor that layers share goes by the first of them. */
function movesOf(
  spec: TensorSpec,
  stored: Stored,
  { axes, earlier, source, changes, inheritance }: Comparison,
): Move[] {
  const moves = new Map<number, Move>();
  for (const { axis, input, offset } of axes.values.filter(({ tensor }) => tensor === spec.name)) {
    const change = changes.values.get(input);
    if (!change || moves.has(axis)) continue;
    const places = new Int32Array(spec.shape[axis]).fill(-1);
    const before = earlier.values.find((other) => other.tensor === source && other.axis === axis);
    // Of two classes, a lone logit is the second's.
    const earlierOffset = change.earlier === 2 && stored.shape[axis] === 1 ? -1 : before ? before.offset : offset;
    if (offset !== undefined && earlierOffset !== undefined && change.earlier > 0) {
      // Ids past the earlier ones keep any spare rows that an embedding had for them.
      const hasGrown = isExtension(change.places) && change.places.length > change.earlier;
      const kept = offset !== earlierOffset ? 0 : hasGrown ? stored.shape[axis] : offset;
      for (let at = 0; at < Math.min(kept, places.length); at++) places[at] = at;
      change.places.forEach((place, at) => place >= 0 && (places[offset + at] = earlierOffset + place));
    }
    moves.set(axis, { axis, places });
  }
  for (const { axis, segments } of axes.features.filter(({ tensor }) => tensor === spec.name)) {
    const before = earlier.features.find((other) => other.tensor === source && other.axis === axis);
    const places = segmentPlaces(segments, before?.segments ?? [], {
      partnerOf: ({ source: name, isInput }) =>
        isInput ? inheritance.partners.get(name) : earlierLayer(inheritance.names, name),
      changeOf: (input) => changes.columns.get(input),
    });
    if (places && !moves.has(axis)) moves.set(axis, { axis, places });
  }
  return [...moves.values()].filter(({ axis, places }) => !isUnchanged(places, stored.shape[axis]));
}

/** A new entry is `fill`, or is taken from the whole tensor that `fill` gives. */
function moved(tensor: Stored, moves: readonly Move[], fill: number | (() => Promise<Float32Array>)): Stored {
  const shape = moves.reduce((all, { axis, places }) => all.with(axis, places.length), tensor.shape);
  const [rows, columns] = [0, 1].map((axis) => moves.find((move) => move.axis === axis));
  return computed(shape, async () => {
    const before = await valuesIn(tensor);
    const values = typeof fill === "number" ? new Float32Array(product(shape)).fill(fill) : await fill();
    const [height, width = 1] = shape;
    const depth = product(shape.slice(2));
    for (let row = 0; row < height; row++) {
      const fromRow = rows?.places[row] ?? row;
      for (let column = 0; column < width && fromRow >= 0; column++) {
        const fromColumn = columns?.places[column] ?? column;
        const to = (row * width + column) * depth;
        const from = (fromRow * (tensor.shape[1] ?? 1) + fromColumn) * depth;
        for (let j = 0; j < depth; j++) values[to + j] = fromColumn < 0 ? 0 : before[from + j];
      }
    }
    return values;
  });
}

function describeMove(tensor: string, { places, axis }: Move, earlier: number): string {
  const kept = places.reduce((count, place) => count + Number(place >= 0), 0);
  const entries = axis === 0 ? "rows" : "columns";
  return `${tensor} keeps ${kept} of its ${earlier} ${entries}, matched by name, and has ${places.length - kept} new ones`;
}
