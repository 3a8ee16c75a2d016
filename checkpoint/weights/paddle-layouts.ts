// Makes a model's tensors from Paddle's parameters. A record is only a run of values, so the layer that a tensor belongs
// to says which records it needs, and how they are laid out.

import { joinArrays, product } from "../../compute/index.js";
import { isWithin, type Network, type TensorSpec } from "../../gradientmachine/index.js";
import { isHashed } from "../tables.js";
import type { Names } from "./names.js";
import { computed, describeShape, type Found, type Stored, valuesIn } from "./weights.js";

export interface Parameters {
  readonly records: ReadonlyMap<string, Stored>;
  /** Of those records that have a configuration. */
  readonly dims: ReadonlyMap<string, readonly number[]>;
}

/** One tensor of the model, and where Paddle keeps the parameters of its layer. */
interface Request extends Parameters {
  readonly spec: TensorSpec;
  /** The end of its name, such as "weight". */
  readonly part: string;
  /** What the names of the layer's parameters start with. */
  readonly layer: string;
  /** The parameter that the job names for this very tensor. */
  readonly named?: string;
  readonly options: Readonly<Record<string, unknown>>;
}

type Recipe = (request: Request) => Found;

export function convertFromPaddle(parameters: Parameters, spec: TensorSpec, network: Network, names: Names): Found {
  const { name, options } =
    network.layerWith(spec.name) ?? network.objectives.find((cost) => isWithin(spec.name, cost.name))!;
  const part = spec.name.slice(name.length + 1);
  const layer = names.of(name) ?? `_${name}`;
  const recipe = recipes[options.type] ?? refusal(`Paddle has no parameters that convert to those of ${options.type}`);
  return recipe({ ...parameters, spec, part, layer, named: names.ofTensor(spec.name), options });
}

const refusal =
  (misfit: string): Recipe =>
  ({ records, layer }) => ({ sources: [...records.keys()].filter((name) => isWithin(name, layer)), misfit });

const byPart =
  (parts: Partial<Record<string, Recipe>>): Recipe =>
  (request) =>
    parts[request.part]?.(request) ?? { sources: [] };

const sourceOf = ({ named, layer }: Request, suffix: string): string => named ?? `${layer}.${suffix}`;

/** Checks that `sources`, one after another, are a matrix of this shape. */
function fromMatrix(
  { records, dims, spec }: Request,
  sources: readonly string[],
  [rows, columns]: readonly number[],
  make: (all: Stored[]) => Stored,
): Found {
  if (!records.has(sources[0])) return { sources };
  const all = sources.map((source) => records.get(source)!);
  const count = all.reduce((sum, { shape }) => sum + shape[0], 0);
  const expected = `expected ${rows * columns} values, for Paddle's ${describeShape([rows, columns])}`;
  if (count !== rows * columns) return { sources, misfit: `${expected}, found ${count}` };
  const odd = sources.map((source) => dims.get(source)).find((own) => own?.length === 2 && own[1] !== columns);
  if (odd && spec.shape.length === 2) return { sources, misfit: `${expected}, found ${describeShape(odd)}` };
  return { sources, tensor: make(all) };
}

/** For values that are in our order already. */
const unchanged =
  (suffix: string): Recipe =>
  (request) => {
    const shape = [...request.spec.shape];
    return fromMatrix(request, [sourceOf(request, suffix)], [1, product(shape)], ([record]) => ({ ...record, shape }));
  };

/** The values of a record of `count` that start at `first`. */
function partOf(request: Request, suffix: string, count: number, first: number): Found {
  return fromMatrix({ ...request, dims: new Map() }, [sourceOf(request, suffix)], [1, count], ([record]) => ({
    ...record,
    shape: [...request.spec.shape],
    read: (from, size) => record.read(first + from, size),
  }));
}

/**
 * From Paddle's [in, out] to [out, in], or from its row to a vector. The outputs are equal runs, and our run i is Paddle's
 * `gates[i]`. A vector may be the start of a record that is `count` long.
 */
function transposed(request: Request, sources: readonly string[], gates = [0], count?: number): Found {
  const { shape } = request.spec;
  const [outputs, inputs = 1] = shape;
  const size = outputs / gates.length;
  return fromMatrix(request, sources, [inputs, count ?? outputs], (all) =>
    computed(shape, async () => {
      const theirs = joinArrays(await Promise.all(all.map(valuesIn)));
      const ours = new Float32Array(outputs * inputs);
      for (let output = 0; output < outputs; output++) {
        const column = gates[Math.floor(output / size)] * size + (output % size);
        for (let input = 0; input < inputs; input++) ours[output * inputs + input] = theirs[input * outputs + column];
      }
      return ours;
    }),
  );
}

/** Paddle has a weight for each input of the layer. */
const fcWeight: Recipe = (request) => {
  const sources = [sourceOf(request, "w0")];
  const next = (): string => `${request.layer}.w${sources.length}`;
  while (request.named === undefined && request.records.has(next())) sources.push(next());
  return transposed(request, sources);
};

const table: Recipe = (request) => {
  const { spec, records } = request;
  const source = sourceOf(request, "w0");
  const size = spec.shape[1];
  const shape = [isHashed(spec) ? Math.ceil((records.get(source)?.shape[0] ?? 0) / size) : spec.shape[0], size];
  return fromMatrix(request, [source], shape, ([record]) => ({ ...record, shape }));
};

const filters: Recipe = (request) => {
  const found = unchanged("w0")(request);
  if (!found.tensor || request.dims.has(found.sources[0])) return found;
  const note =
    "filters are read as [filters, channels, height, width], which is how cuDNN and the CPU of 2017 saved them. " +
    "A pass folder does not say if it is from the CPU of 2016, whose order differs, so test the model";
  return { ...found, note };
};

/**
 * Paddle's layer has only the recurrent weight and one bias, which an LSTM's three peepholes follow. The layer before it
 * projects the input, and is the `projection` unless the job names another.
 */
function recurrent(gates: number[], peepholes: readonly string[], projection?: (layer: string) => string): Recipe {
  return (request) => {
    const { spec, part, layer, named, options } = request;
    if (options.bidirectional)
      return refusal("Paddle has a layer for each direction, so write two, one with `reverse`")(request);
    if (peepholes.length > 0 && !(options.peepholes && options.bias))
      return refusal("Paddle's LSTM has peepholes and a bias, so its layer needs `peepholes: true` and `bias: true`")(
        request,
      );
    const biasCount = (size: number): number => (gates.length + peepholes.length) * size;
    switch (part) {
      case "weight_ih_l0": {
        const source = named ?? projection?.(layer);
        if (source !== undefined) return transposed(request, [source], gates);
        return { sources: [], misfit: "is the weight of the layer before it in Paddle, so name that in init.names" };
      }
      case "bias_ih_l0":
        if (named !== undefined) return transposed(request, [named], gates);
        return { sources: [], tensor: computed(spec.shape, () => Promise.resolve(new Float32Array(spec.shape[0]))) };
      case "weight_hh_l0":
        return transposed(request, [sourceOf(request, "w0")], gates);
      case "bias_hh_l0":
        return transposed(request, [sourceOf(request, "wbias")], gates, biasCount(spec.shape[0] / gates.length));
      default:
        return partOf(
          request,
          "wbias",
          biasCount(spec.shape[0]),
          (gates.length + peepholes.indexOf(part)) * spec.shape[0],
        );
    }
  };
}

/** One matrix: the start's scores, the end's, and then the transitions. */
const crf: Recipe = (request) => {
  const [classes] = request.spec.shape;
  const row = ["start", "end", "transitions"].indexOf(request.part);
  return partOf(request, "w0", (classes + 2) * classes, row * classes);
};

const weight = unchanged("w0");
const bias = unchanged("wbias");

/** By the type of a layer or a cost. */
const recipes: Partial<Record<string, Recipe>> = {
  fc: byPart({ weight: fcWeight, bias }),
  embedding: table,
  conv: byPart({ weight: filters, bias }),
  batchNorm: byPart({ weight, bias, running_mean: unchanged("w1"), running_var: unchanged("w2") }),
  add: bias,
  scaleShift: byPart({ weight, bias }),
  prelu: weight,
  rnn: recurrent([0], []),
  // Paddle's order is candidate, input, forget, output.
  lstm: recurrent(
    [1, 2, 0, 3],
    ["weight_ci_l0", "weight_cf_l0", "weight_co_l0"],
    (layer) => `_lstm_transform${layer}.w0`,
  ),
  gru: refusal("Paddle's GRU applies its reset gate before the product, so no weights give its outputs here"),
  crf,
};
