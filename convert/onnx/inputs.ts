// The graph's inputs, and the scaling of their numbers.

import type { Facts } from "../../checkpoint/index.js";
import { type InputSpec, isSequence } from "../../gradientmachine/index.js";
import type { Builder } from "./builder.js";
import type { ElementType, Port } from "./protobuf.js";
import { Sequence, type Value } from "./values.js";

/** A mean of more deviations than this makes float32's rounding of a raw number count, as it does for a time. */
const FAR_MEAN = 100;

/** The graph's inputs for one of the job's. */
export interface Ports {
  readonly tensor: Port;
  /** Of a sequence. */
  readonly lengths?: Port;
  /** Of a sparse input, whose `tensor` has its values. */
  readonly indices?: Port;
}

export function portsOf(name: string, spec: InputSpec, { encoding }: Facts<"model">): Ports {
  if (spec.type === "sparse") {
    const shape = ["batch", `${name}.entries`];
    return { tensor: { name, type: "float32", shape }, indices: { name: `${name}.indices`, type: "int64", shape } };
  }
  const learned = encoding[name];
  const isFar =
    learned.type === "dense" && learned.mean?.some((mean, i) => Math.abs(mean) > FAR_MEAN * learned.deviation![i]);
  const type = spec.type !== "dense" ? "int64" : isFar ? "float64" : "float32";
  const row = spec.type === "dense" ? spec.shape : spec.type === "ids" && spec.count ? [spec.count] : [];
  if (!isSequence(spec)) return { tensor: { name, type, shape: ["batch", ...row] } };
  return {
    tensor: { name, type, shape: ["batch", `${name}.steps`, ...row] },
    lengths: { name: `${name}.lengths`, type: "int64", shape: ["batch"] },
  };
}

export function declareInput(g: Builder, name: string, spec: InputSpec, facts: Facts<"model">): Value {
  const ports = portsOf(name, spec, facts);
  const given = g.input(ports.tensor);
  if (spec.type === "sparse") return { tensor: given, row: [spec.size], features: g.input(ports.indices!) };
  const sequence = ports.lengths && new Sequence(g, given, g.input(ports.lengths));
  if (spec.type === "dense") {
    const items = sequence ? g.rows(given, spec.shape) : given;
    const standard = standardized(g, items, ports.tensor.type, name, facts);
    return { tensor: scaled(g, standard, spec), row: spec.shape, sequence };
  }
  const row = [(spec.type === "ids" && spec.count) || 1];
  const ids = g.rows(given, row);
  return { tensor: g.cast(ids, "float32"), row, sequence, ids: { tensor: ids, input: name } };
}

/** What the data layer does to numbers, which leaves float32. */
function standardized(
  g: Builder,
  x: string,
  type: ElementType,
  name: string,
  { job, encoding }: Facts<"model">,
): string {
  const options = job.inputs[name];
  const learned = encoding[name];
  if (options.type !== "dense" || learned.type !== "dense") return x;
  const each = (values: readonly number[]): string => g.constant(type, values, learned.shape);
  if (options.fill !== undefined) {
    const fill = options.fill === "mean" ? each(learned.fill!) : g.constant(type, [options.fill]);
    x = g.where(g.op("IsNaN", [x]), fill, x);
  }
  if (learned.mean) x = g.div(g.sub(x, each(learned.mean)), each(learned.deviation!));
  return type === "float32" ? x : g.cast(x, "float32");
}

/** What the device does to them. */
function scaled(g: Builder, x: string, { shape, divideBy, normalize }: InputSpec & { type: "dense" }): string {
  const divided = divideBy === 1 ? x : g.div(x, divideBy);
  if (!normalize) return divided;
  const byChannel = (values: readonly number[]): string => g.constant("float32", values, shape.slice().fill(1, 1));
  return g.div(g.sub(divided, byChannel(normalize.mean)), byChannel(normalize.deviation));
}
