// Moves a model's tensors between files and the device or servers, a piece at a time, so that none is copied whole.

import { setImmediate } from "node:timers/promises";
import { crc32 } from "node:zlib";
import { product, Random, type Shape } from "../compute/index.js";
import type { TensorReader, TensorSource } from "../files/index.js";
import type { GradientMachine, Network, TensorSpec } from "../gradientmachine/index.js";
import { AVERAGES, DivergenceError, prune } from "../optimizers/index.js";
import type { StatePiece } from "../pserver/index.js";
import { PIECE_SIZE } from "../rpc/index.js";
import { allFinite, joinArrays, piecesOf, type Span } from "../util/index.js";
import { applyPendingDecay, type PendingDecay } from "./pending-decay.js";
import { inStoredType, storedTensor } from "./weights/floats.js";
import { tensorName } from "./weights/specs.js";

/** Where initial values come from: a file's tensors where it has them, and otherwise the layers' initializers. */
export interface ValueSource {
  readonly tensors?: TensorReader;
  readonly pendingDecay?: PendingDecay;
  readonly seed: number;
}

/** The optimizer's slots, and those of them that are taken from the file if it has them. */
interface OptimizerSlots {
  readonly all: readonly string[];
  readonly kept: readonly string[];
}

export async function* initialValues(
  { name, shape, initializer }: TensorSpec,
  source: ValueSource,
): AsyncGenerator<Float32Array> {
  const { tensors, seed } = source;
  if (tensors?.tensors.has(name)) {
    let offset = 0;
    for await (const values of tensors.chunks(name)) {
      yield await applyPendingDecay(values, name, offset, source);
      offset += values.length;
    }
    return;
  }
  const random = new Random(seed, "initial", name);
  for (const { size } of piecesOf({ offset: 0, size: product(shape) }, PIECE_SIZE)) {
    const values = new Float32Array(size);
    for (let i = 0; i < size; i++) values[i] = initializer(random);
    // Initializing a large tensor takes longer than a lease, so let heartbeats be answered.
    if (size === PIECE_SIZE) await setImmediate();
    yield values;
  }
}

/** A parameter's initial weights and optimizer state, by vector. Vectors that are left out are zero. */
async function* initialVectors(
  spec: TensorSpec,
  sparsity: number | undefined,
  slots: OptimizerSlots,
  source: ValueSource,
): AsyncGenerator<[string, AsyncIterable<Float32Array> | Iterable<Float32Array>]> {
  const saved = slots.kept.filter((slot) => source.tensors?.tensors.has(tensorName(spec.name, slot)));
  let weights: () => AsyncIterable<Float32Array> | Iterable<Float32Array> = () => initialValues(spec, source);
  let pruned: Float32Array | undefined;
  if (sparsity && !saved.includes("pruned")) {
    const whole = await concatChunks(initialValues(spec, source));
    pruned = prune(whole, sparsity);
    yield ["pruned", inPieces(pruned)];
    weights = () => inPieces(whole);
  }
  for (const slot of saved) {
    const values = source.tensors!.chunks(tensorName(spec.name, slot));
    // A saved average would only fade towards the pruned zeros, so it is pruned too.
    if (pruned && AVERAGES.some((average) => average === slot))
      yield [slot, inPieces((await concatChunks(values)).map((value, i) => (pruned[i] ? 0 : value)))];
    else yield [slot, values];
  }
  const copies = AVERAGES.filter((slot) => slots.all.includes(slot) && !saved.includes(slot));
  for (const vector of ["weight", ...copies]) yield [vector, weights()];
}

export async function* initialPieces(
  network: Network,
  slots: OptimizerSlots,
  source: ValueSource,
): AsyncGenerator<StatePiece> {
  for (const [i, spec] of network.parameters.entries()) {
    const placed = network.layout.parameters[i];
    for await (const [vector, pieces] of initialVectors(spec, placed.paramOptions?.prune, slots, source)) {
      let { offset } = placed;
      for await (const values of pieces) {
        yield { vector, offset, values };
        offset += values.length;
      }
    }
  }
}

/** Loads the tensors of `specs` into the machine, and returns the checksum of what it then holds. */
export async function loadTensors(
  machine: GradientMachine,
  specs: readonly TensorSpec[],
  source: ValueSource,
): Promise<number> {
  let checksum = 0;
  for (const spec of specs) {
    let done = 0;
    for await (const values of initialValues(spec, source)) {
      machine.write(spec.name, values, done);
      done += values.length;
      checksum = crc32(inStoredType(spec, values), checksum);
    }
  }
  return checksum;
}

export async function concatChunks(
  pieces: AsyncIterable<Float32Array> | Iterable<Float32Array>,
): Promise<Float32Array> {
  const all: Float32Array[] = [];
  for await (const values of pieces) all.push(values);
  return joinArrays(all);
}

function inPieces(values: Float32Array): Float32Array[] {
  return Array.from(piecesOf({ offset: 0, size: values.length }, PIECE_SIZE), ({ offset, size }) =>
    values.subarray(offset, offset + size),
  );
}

type Read = (span: Span) => Promise<Float32Array>;

function finiteSource(
  step: number,
  name: string,
  shape: Shape,
  offset: number,
  read: Read,
): TensorSource<Float32Array> {
  return {
    name,
    shape,
    async *chunks() {
      for (const span of piecesOf({ offset, size: product(shape) }, PIECE_SIZE)) {
        const values = await read(span);
        if (!allFinite(values)) throw new DivergenceError(name, step);
        yield values;
      }
    },
  };
}

/** Some of the machine's buffers, to save. */
export const currentBuffers = (machine: GradientMachine, specs: readonly TensorSpec[], step: number): TensorSource[] =>
  specs.map((spec) => {
    const source = finiteSource(step, spec.name, spec.shape, 0, (span) => machine.readBuffer(spec.name, span));
    return storedTensor(spec, () => source.chunks());
  });

/**
 * The dense tensors that change: the running statistics, and its weights or else the `optimizer`'s with their slots.
 * Reading a value that is not finite throws.
 */
export function currentState(
  machine: GradientMachine,
  step: number,
  optimizer?: { slots: readonly string[]; read(vector: string, span: Span): Promise<Float32Array> },
): TensorSource[] {
  const parameters = machine.network.layout.parameters.flatMap(({ name, shape, offset }) => [
    finiteSource(step, name, shape, offset, (span) => optimizer?.read("weight", span) ?? machine.weights.read(span)),
    ...(optimizer?.slots ?? []).map((slot) =>
      finiteSource(step, tensorName(name, slot), shape, offset, (span) => optimizer!.read(slot, span)),
    ),
  ]);
  return [...parameters, ...currentBuffers(machine, machine.network.runningStatistics, step)];
}
