// A network of an engine: its layers, and its tensors on the device.

import { concatChunks, initialValues, openWeights } from "../../checkpoint/index.js";
import { type Device, labelled, type Tensor, Variable } from "../../compute/index.js";
import { type TensorReader, type TensorSource, UsageError, writeTensors } from "../../files/index.js";
import { Subnetwork, subnetworkSchema, type TensorSpec } from "../../gradientmachine/index.js";
import { createDocument, locateErrors, objectSource, refuseFaults } from "../../job/index.js";
import { BlockVector, type PlacedParameter } from "../../optimizers/index.js";
import { allFinite, formatShape } from "../../util/index.js";

export class DeviceNetwork {
  readonly #placed: ReadonlyMap<string, PlacedParameter>;

  /** Checks the model at once. The returned function allocates and initializes it. */
  static prepare(model: unknown, seed: number): (device: Device) => Promise<DeviceNetwork> {
    const document = createDocument("network", objectSource("network", model), [], subnetworkSchema);
    const layers = locateErrors(document, () => new Subnetwork(document.value));
    refuseFaults(document, layers);
    const apply: Subnetwork["apply"] = (...given) => locateErrors(document, () => layers.apply(...given));
    return async (device) => {
      const statistics = layers.statistics.map(
        ({ name, shape }) => [name, labelled(name, () => new Variable(shape))] as const,
      );
      await device.allocate(statistics.map(([, variable]) => variable));
      const weights = await BlockVector.allocate(device, layers.layout);
      const network = new DeviceNetwork(layers, apply, seed, weights, new Map(statistics));
      await network.#upload();
      return network;
    };
  }

  private constructor(
    readonly layers: Subnetwork,
    readonly apply: Subnetwork["apply"],
    readonly seed: number,
    readonly weights: BlockVector,
    readonly statistics: ReadonlyMap<string, Variable>,
  ) {
    this.#placed = new Map(layers.layout.parameters.map((parameter) => [parameter.name, parameter]));
  }

  /** Returns new tensors each time, so that each graph is differentiated with respect to its own. */
  createViews(): Map<string, Tensor> {
    return new Map(Array.from(this.#placed, ([name, parameter]) => [name, this.weights.view(parameter)]));
  }

  async save(file: string): Promise<void> {
    const sources = this.#specs.map(({ name, shape }): TensorSource => ({
      name,
      shape,
      chunks: () => this.#download(name),
    }));
    await writeTensors(file, sources, {});
  }

  /** Changes nothing unless the file has all the tensors. */
  async load(file: string): Promise<void> {
    const tensors = await openWeights(file);
    try {
      for (const { name, shape } of this.#specs) {
        const found = tensors.tensors.get(name)?.shape;
        if (found?.join() !== shape.join())
          throw new UsageError(
            `${file}: ${name}: expected ${formatShape(shape)}, found ${found ? formatShape(found) : "nothing"}`,
          );
      }
      await this.#upload(tensors, file);
    } finally {
      await tensors.close();
    }
  }

  get #specs(): TensorSpec[] {
    return [...this.layers.parameters, ...this.layers.statistics];
  }

  async *#download(name: string): AsyncGenerator<Float32Array> {
    const statistic = this.statistics.get(name);
    yield await (statistic ? this.weights.device.read(statistic) : this.weights.read(this.#placed.get(name)!));
  }

  async #upload(tensors?: TensorReader, source = "network"): Promise<void> {
    const all = new Map<string, Float32Array>();
    for (const spec of this.#specs) {
      const values = await concatChunks(initialValues(spec, { tensors, seed: this.seed }));
      if (!allFinite(values)) throw new UsageError(`${source}: ${spec.name}: expected finite values`);
      all.set(spec.name, values);
    }
    for (const [name, values] of all) {
      const statistic = this.statistics.get(name);
      if (statistic) this.weights.device.write(statistic, values);
      else this.weights.write(this.#placed.get(name)!.offset, values);
    }
  }
}
