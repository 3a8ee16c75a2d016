// One run of a user's formula, which records the graph that it builds: its inputs, and its uses of networks.

import * as t from "../../compute/index.js";
import { UsageError } from "../../files/index.js";
import type { Subnetwork } from "../../gradientmachine/index.js";
import { formatShape } from "../../util/index.js";
import type { DeviceNetwork } from "./network.js";

export type Named<Value> = Readonly<Record<string, Value>>;

type Feed = ReturnType<Subnetwork["apply"]>["feed"];

export class Trace {
  readonly inputs: Named<t.Variable>;
  /** The parameters of each network that has been applied. */
  readonly parameters = new Map<DeviceNetwork, Map<string, t.Tensor>>();
  /** The next value of each statistic, after all its uses so far. */
  readonly #statistics = new Map<t.Variable, t.Tensor>();
  readonly #feeds: Feed[] = [];

  constructor(
    shapes: Named<t.Shape>,
    private readonly training: boolean,
  ) {
    const declare = ([name, shape]: [string, t.Shape]): [string, t.Variable] => [
      name,
      t.labelled(`input ${name}`, () => new t.Variable(shape)),
    ];
    this.inputs = Object.fromEntries(Object.entries(shapes).map(declare));
  }

  apply(network: DeviceNetwork, given: Named<t.Tensor>): t.Tensor {
    const views = this.parameters.get(network) ?? network.createViews();
    this.parameters.set(network, views);
    const { output, feed } = network.apply(given, {
      training: this.training,
      // Each use has noise of its own.
      seed: t.hashWords(network.seed, this.#feeds.length),
      parameter: ({ name }) => views.get(name)!,
      statistic: ({ name }, next) => {
        const variable = network.statistics.get(name)!;
        const old = this.#statistics.get(variable) ?? variable;
        const value = next?.(old);
        if (value) this.#statistics.set(variable, t.where(t.isFinite(value), value, old));
        return variable;
      },
    });
    this.#feeds.push(feed);
    return output;
  }

  async compile(device: t.Device, assignments: readonly t.Assignment[]): Promise<t.Program> {
    await device.allocate([...Object.values(this.inputs), ...this.#feeds.flatMap(({ variables }) => variables)]);
    const refreshed = Array.from(this.#statistics, ([variable, value]) => t.assign(variable, value));
    return device.compile([...assignments, ...refreshed]);
  }

  /** Checks and copies `values` now. The returned function uploads them, and `step` seeds the noise. */
  stage(values: Named<ArrayLike<number>>): (device: t.Device, step: number) => void {
    const copies = Object.entries(this.inputs).map(([name, variable]) => {
      const found = values[name]?.length;
      if (found !== variable.size)
        throw new UsageError(
          `input ${name}: expected ${variable.size} numbers, for ${formatShape(variable.shape)}, found ${found ?? "none"}`,
        );
      const copy = new Float32Array(values[name]);
      const badIndex = copy.findIndex((value) => !Number.isFinite(value));
      if (badIndex >= 0) throw new UsageError(`input ${name}: expected a finite number at index ${badIndex}`);
      return [variable, copy] as const;
    });
    return (device, step) => {
      for (const [variable, copy] of copies) device.write(variable, copy);
      for (const feed of this.#feeds)
        feed.write(device, { rows: feed.capacity, values: {} }, { step, firstRow: 0, batchRows: feed.capacity });
    };
  }
}
