// Moves a model's tensors between files and the device or servers, a piece at a time, so that none is copied whole.

import { joinArrays, product, Random } from "../../compute/index.js";
import type { GradientMachine, Network, TensorSpec } from "../../gradientmachine/index.js";
import { DivergenceError, piecesOf, type Span } from "../../optimizers/index.js";
import type { StatePiece } from "../../pserver/index.js";
import { PIECE_SIZE } from "../../rpc/index.js";
import type { TensorFile, TensorSource } from "./safetensors.js";
import { tensorName } from "./saved.js";

/** Where first values come from: a file's tensors where it has them, and otherwise the layers' initializers. */
export interface Source {
  readonly tensors?: TensorFile;
  readonly seed: number;
}

async function* valuesOf(
  { name, shape, initializer }: TensorSpec,
  { tensors, seed }: Source,
): AsyncGenerator<Float32Array> {
  if (tensors?.tensors.has(name)) return yield* tensors.chunks(name);
  const random = new Random(seed, "initial", name);
  for (const { size } of piecesOf({ offset: 0, size: product(shape) }, PIECE_SIZE)) {
    const values = new Float32Array(size);
    for (let i = 0; i < size; i++) values[i] = initializer(random);
    yield values;
  }
}

/** The weights, and those of the optimizer's `slots` that the file has. */
export async function* firstState(
  network: Network,
  slots: readonly string[],
  source: Source,
): AsyncGenerator<StatePiece> {
  for (const [i, spec] of network.parameters.entries()) {
    const saved = slots.filter((slot) => source.tensors?.tensors.has(tensorName(spec.name, slot)));
    for (const vector of ["weight", ...saved]) {
      let { offset } = network.layout.parameters[i];
      for await (const values of valuesOf({ ...spec, name: tensorName(spec.name, vector) }, source)) {
        yield { vector, offset, values };
        offset += values.length;
      }
    }
  }
}

export async function loadStatistics(machine: GradientMachine, source: Source): Promise<void> {
  for (const spec of machine.network.statistics) {
    const pieces: Float32Array[] = [];
    for await (const values of valuesOf(spec, source)) pieces.push(values);
    machine.device.write(machine.statistics.get(spec.name)!, joinArrays(pieces));
  }
}

/** The machine's weights and statistics, and the `slots` that `optimizer` holds. Reading a value that is not finite throws. */
export function currentState(
  machine: GradientMachine,
  step: number,
  optimizer?: { slots: readonly string[]; read(vector: string, span: Span): Promise<Float32Array> },
): TensorSource[] {
  const source = (
    name: string,
    shape: readonly number[],
    offset: number,
    read: (span: Span) => Promise<Float32Array>,
  ): TensorSource => ({
    name,
    shape,
    async *chunks() {
      for (const span of piecesOf({ offset, size: product(shape) }, PIECE_SIZE)) {
        const values = await read(span);
        if (!allFinite(values)) throw new DivergenceError(name, step);
        yield values;
      }
    },
  });
  const parameters = machine.network.layout.parameters.flatMap(({ name, shape, offset }) => [
    source(name, shape, offset, (span) => machine.weights.read(span)),
    ...(optimizer?.slots ?? []).map((slot) =>
      source(tensorName(name, slot), shape, offset, (span) => optimizer!.read(slot, span)),
    ),
  ]);
  const statistics = [...machine.statistics].map(([name, variable]) =>
    source(name, variable.shape, 0, ({ offset, size }) => machine.device.read(variable, offset, size)),
  );
  return [...parameters, ...statistics];
}

export function allFinite(values: Float32Array): boolean {
  for (let i = 0; i < values.length; i++) if (!Number.isFinite(values[i])) return false;
  return true;
}
