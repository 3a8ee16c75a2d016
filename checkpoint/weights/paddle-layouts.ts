// Makes a model's tensors from Paddle's parameters. A record is only a run of values, so the layer that a tensor belongs
// to says which records it needs, and how they are laid out.

import { product } from "../../compute/index.js";
import { isWithin, type Network, type TensorSpec } from "../../gradientmachine/index.js";
import { formatShape, joinArrays } from "../../util/index.js";
import type { NameMap } from "./name-map.js";
import { isHashed } from "./specs.js";
import { computedTensor, type LazyTensor, readValues, type TensorMatch } from "./state-dict.js";

interface PaddleParams {
  readonly records: ReadonlyMap<string, LazyTensor>;
  /** The dimensions of the records that have a configuration. */
  readonly dims: ReadonlyMap<string, readonly number[]>;
}

/** One tensor of the model, and where Paddle keeps the parameters of its layer. */
interface TensorQuery extends PaddleParams {
  readonly spec: TensorSpec;
  /** The end of the tensor's name, such as "weight". */
  readonly part: string;
  /** What the names of the layer's parameters start with. */
  readonly layer: string;
  /** The parameter that the job names for this very tensor. */
  readonly named?: string;
  readonly options: Readonly<Record<string, unknown>>;
}

type Converter = (query: TensorQuery) => TensorMatch;

export function convertFromPaddle(
  params: PaddleParams,
  spec: TensorSpec,
  network: Network,
  names: NameMap,
): TensorMatch {
  const { name, options } =
    network.layerWith(spec.name) ?? network.objectives.find((cost) => isWithin(spec.name, cost.name))!;
  const part = spec.name.slice(name.length + 1);
  const layer = names.get(name) ?? `_${name}`;
  const unsupported = refusal(`Paddle has no parameters that convert to those of ${options.type}`);
  const convert = converters[options.type] ?? unsupported;
  return convert({ ...params, spec, part, layer, named: names.getExact(spec.name), options });
}

const refusal =
  (mismatch: string): Converter =>
  ({ records, layer }) => ({ sources: [...records.keys()].filter((name) => isWithin(name, layer)), mismatch });

const byPart =
  (parts: Partial<Record<string, Converter>>): Converter =>
  (query) =>
    parts[query.part]?.(query) ?? { sources: [] };

const sourceOf = ({ named, layer }: TensorQuery, suffix: string): string => named ?? `${layer}.${suffix}`;

/** Checks that `sources`, one after another, are a matrix of this shape. */
function fromMatrix(
  { records, dims, spec }: TensorQuery,
  sources: readonly string[],
  [rows, columns]: readonly number[],
  make: (all: LazyTensor[]) => LazyTensor,
): TensorMatch {
  if (!records.has(sources[0])) return { sources };
  const all = sources.map((source) => records.get(source)!);
  const count = all.reduce((sum, { shape }) => sum + shape[0], 0);
  const expected = `expected ${rows * columns} values, for Paddle's ${formatShape([rows, columns])}`;
  if (count !== rows * columns) return { sources, mismatch: `${expected}, found ${count}` };
  const odd = sources.map((source) => dims.get(source)).find((own) => own?.length === 2 && own[1] !== columns);
  if (odd && spec.shape.length === 2) return { sources, mismatch: `${expected}, found ${formatShape(odd)}` };
  return { sources, tensor: make(all) };
}

/** Converts values that are in our order already. */
const unchanged =
  (suffix: string): Converter =>
  (query) => {
    const shape = [...query.spec.shape];
    return fromMatrix(query, [sourceOf(query, suffix)], [1, product(shape)], ([record]) => ({ ...record, shape }));
  };

/** The values of a record of `count` that start at `first`. */
function partOf(query: TensorQuery, suffix: string, count: number, first: number): TensorMatch {
  return fromMatrix({ ...query, dims: new Map() }, [sourceOf(query, suffix)], [1, count], ([record]) => ({
    ...record,
    shape: [...query.spec.shape],
    read: (from, size) => record.read(first + from, size),
  }));
}

/**
 * Transposes Paddle's [in, out] to [out, in], or its row to a vector. The outputs are equal blocks, and our block i is
 * Paddle's `gates[i]`. A vector may be the start of a record that is `count` long.
 */
function transposed(query: TensorQuery, sources: readonly string[], gates = [0], count?: number): TensorMatch {
  const { shape } = query.spec;
  const [outputs, inputs = 1] = shape;
  const size = outputs / gates.length;
  return fromMatrix(query, sources, [inputs, count ?? outputs], (all) =>
    computedTensor(shape, async () => {
      const theirs = joinArrays(await Promise.all(all.map(readValues)));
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
const fcWeight: Converter = (query) => {
  const sources = [sourceOf(query, "w0")];
  const next = (): string => `${query.layer}.w${sources.length}`;
  while (query.named === undefined && query.records.has(next())) sources.push(next());
  return transposed(query, sources);
};

const table: Converter = (query) => {
  const { spec, records } = query;
  const source = sourceOf(query, "w0");
  const size = spec.shape[1];
  const shape = [isHashed(spec) ? Math.ceil((records.get(source)?.shape[0] ?? 0) / size) : spec.shape[0], size];
  return fromMatrix(query, [source], shape, ([record]) => ({ ...record, shape }));
};

const filters: Converter = (query) => {
  const found = unchanged("w0")(query);
  if (!found.tensor || query.dims.has(found.sources[0])) return found;
  const note =
    "filters are read as [filters, channels, height, width], which is how cuDNN and the CPU of 2017 saved them. " +
    "A pass folder does not say if it is from the CPU of 2016, whose order differs, so test the model";
  return { ...found, note };
};

/**
 * Paddle's layer has only the recurrent weight and one bias, which an LSTM's three peepholes follow. The layer before it
 * projects the input, and is the `projection` unless the job names another.
 */
function recurrent(gates: number[], peepholes: readonly string[], projection?: (layer: string) => string): Converter {
  return (query) => {
    const { spec, part, layer, named, options } = query;
    if (options.bidirectional)
      return refusal("Paddle has a layer for each direction, so write two, one with `reverse`")(query);
    if (peepholes.length > 0 && !(options.peepholes && options.bias))
      return refusal("Paddle's LSTM has peepholes and a bias, so its layer needs `peepholes: true` and `bias: true`")(
        query,
      );
    const biasCount = (size: number): number => (gates.length + peepholes.length) * size;
    switch (part) {
      case "weight_ih_l0": {
        const source = named ?? projection?.(layer);
        if (source !== undefined) return transposed(query, [source], gates);
        return { sources: [], mismatch: "is the weight of the layer before it in Paddle, so name that in init.names" };
      }
      case "bias_ih_l0":
        if (named !== undefined) return transposed(query, [named], gates);
        return { sources: [], tensor: computedTensor(spec.shape, async () => new Float32Array(spec.shape[0])) };
      case "weight_hh_l0":
        return transposed(query, [sourceOf(query, "w0")], gates);
      case "bias_hh_l0":
        return transposed(query, [sourceOf(query, "wbias")], gates, biasCount(spec.shape[0] / gates.length));
      default: {
        const [size] = spec.shape;
        return partOf(query, "wbias", biasCount(size), (gates.length + peepholes.indexOf(part)) * size);
      }
    }
  };
}

/** One matrix: the start's scores, the end's, and then the transitions. */
const crf: Converter = (query) => {
  const [classes] = query.spec.shape;
  const row = ["start", "end", "transitions"].indexOf(query.part);
  return partOf(query, "w0", (classes + 2) * classes, row * classes);
};

const weight = unchanged("w0");
const bias = unchanged("wbias");

/** The converter for each type of layer or cost. */
const converters: Partial<Record<string, Converter>> = {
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
  gru: refusal("Paddle's GRU applies its reset gate before the matmul, so no weights give its outputs here"),
  crf,
};
