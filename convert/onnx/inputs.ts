// The ONNX graph's inputs, and the operators that preprocess the dense ones.

import type { RunMetadata } from "../../checkpoint/index.js";
import type { Shape } from "../../compute/index.js";
import { hasTypes, type InputSpec, isSequence } from "../../gradientmachine/index.js";
import type { Builder } from "./builder.js";
import type { Port } from "./protobuf.js";

/**
 * An input is float64 if its mean is more deviations than this from 0, as a timestamp's is, since float32 would round
 * away its differences. So is one with quantiles, whose ties must be exact.
 */
const MAX_FLOAT32_DEVIATIONS = 100;

/** The ONNX inputs that one input of the job becomes. */
interface Ports {
  readonly tensor: Port;
  /** Only a sequence has `lengths`. Only a sparse input has `indices`, and its `tensor` holds its values. */
  readonly lengths?: Port;
  readonly indices?: Port;
  readonly types?: Port;
}

export function portsOf(name: string, spec: InputSpec, { encoding }: RunMetadata<"model">): Ports {
  if (spec.type === "sparse") {
    const shape = ["batch", `${name}.entries`];
    return { tensor: { name, type: "float32", shape }, indices: { name: `${name}.indices`, type: "int64", shape } };
  }
  const learned = encoding[name];
  const needsDoubles =
    learned.type === "dense" &&
    (learned.quantiles ||
      learned.mean?.some((mean, i) => Math.abs(mean) > MAX_FLOAT32_DEVIATIONS * learned.deviation![i]));
  const type = spec.type !== "dense" ? "int64" : needsDoubles ? "float64" : "float32";
  const row = spec.type === "dense" ? spec.shape : spec.type === "ids" && spec.count ? [spec.count] : [];
  if (!isSequence(spec)) return { tensor: { name, type, shape: ["batch", ...row] } };
  return {
    tensor: { name, type, shape: ["batch", `${name}.steps`, ...row] },
    lengths: { name: `${name}.lengths`, type: "int64", shape: ["batch"] },
    ...(hasTypes(spec) && { types: { name: `${name}.types`, type, shape: ["batch", `${name}.steps`] } }),
  };
}

/** Fills, transforms and standardises a dense input as the data loader does, which gives float32. Other inputs stay as they are. */
export function standardize(g: Builder, { name, type }: Port, { job, encoding }: RunMetadata<"model">): string {
  const options = job.inputs[name];
  const learned = encoding[name];
  if (options.type !== "dense" || learned.type !== "dense") return name;
  const each = (values: readonly number[]): string => g.constant(type, values, learned.shape);
  let x = name;
  if (options.fill !== undefined) {
    const fill = options.fill === "mean" ? each(learned.fill!) : g.constant(type, [options.fill]);
    x = g.op("Where", [g.op("IsNaN", [x]), fill, x]);
  }
  if (options.transform === "log") x = g.op("Log", [x]);
  if (options.transform === "log1p")
    x = g.mul(g.op("Sign", [x]), g.op("Log", [g.add(g.op("Abs", [x]), g.constant(type, [1]))]));
  if (learned.quantiles) x = quantileLevels(g, x, learned.quantiles, learned.shape, learned.extrapolates);
  if (learned.mean) x = g.op("Div", [g.op("Sub", [x, each(learned.mean)]), each(learned.deviation!)]);
  return type === "float32" ? x : g.cast(x, "float32");
}

/** The level of a float64 `x` is the mean, over the intervals between its quantiles, of the share that it has passed. */
function quantileLevels(
  g: Builder,
  x: string,
  quantiles: readonly number[][],
  shape: Shape,
  extrapolates = false,
): string {
  const scalar = (value: number): string => g.constant("float64", [value], []);
  const clip = (y: string, low: number, high: number): string =>
    g.op("Min", [g.op("Max", [y, scalar(low)]), scalar(high)]);
  const intervals = quantiles[0].length - 1;
  const byInterval = (value: (from: number, to: number) => number): string =>
    g.constant(
      "float64",
      quantiles.flatMap((own) => own.slice(1).map((to, i) => value(own[i], to))),
      [...shape, intervals],
    );
  const distances = g.op("Sub", [g.op("Unsqueeze", [x, [-1]]), byInterval((from) => from)]);
  // An interval of no width is a step, which a value on it has half passed.
  const shares = g.add(
    g.op("Div", [distances, byInterval((from, to) => to - from || 1e-300)]),
    byInterval((from, to) => (to > from ? 0 : 0.5)),
  );
  const levels = g.op("Div", [g.op("ReduceSum", [clip(shares, 0, 1), [-1]], { keepdims: 0 }), scalar(intervals)]);
  if (!extrapolates) return levels;
  const [first, last] = [0, -1].map((end) =>
    g.constant(
      "float64",
      quantiles.map((own) => own.at(end)!),
      shape,
    ),
  );
  const spans = g.constant(
    "float64",
    quantiles.map((own) => own.at(-1)! - own[0] || 1),
    shape,
  );
  return g.add(levels, g.op("Div", [g.op("Sub", [x, g.op("Min", [g.op("Max", [x, first]), last])]), spans]));
}
