// Turns a saved model into an ONNX file that gives its predictions, and the JSON that goes beside it. The model's own
// graph is traced twice, at different sizes. A layer is exported only if both traces give the same operators.

import { refuseQuantized, type SavedFile } from "../../checkpoint/index.js";
import * as t from "../../compute/index.js";
import { UsageError } from "../../files/index.js";
import { byStep, channelsFirstOrder, flattenRows, perRow, rowShapeOf } from "../../gradientmachine/index.js";
import type { Graph, Network, Objective, Scaling, Value } from "../../gradientmachine/index.js";
import { checkLayer, withSavedModel } from "../../inference/index.js";
import { Builder } from "./builder.js";
import { OnnxFeed, type TraceSizes } from "./feed.js";
import { type FormulaExporter, UnsupportedError } from "./formulas.js";
import { HashedRows } from "./hashed-rows.js";
import { portsOf } from "./inputs.js";
import { createManifest, type OnnxOutput } from "./manifest.js";
import { nativeLayers, type Rule } from "./native-layers.js";
import { encodeModel, MAX_BYTES, type OnnxGraph } from "./protobuf.js";
import type { SavedModel } from "./saved-model.js";

interface OnnxExport {
  readonly model: Uint8Array;
  readonly manifest: object;
  /** Lines for the user. */
  readonly notes: readonly string[];
}

/** `module` is a job that holds the code of the model's custom layers and costs. `layer` gives the output in place of the predictions. */
export function toOnnx(path: string, module?: string, layer?: string): Promise<OnnxExport> {
  async function convert({ metadata, tensors }: SavedFile<"model">, network: Network): Promise<OnnxExport> {
    refuseQuantized(path, tensors);
    const fault = network.customUses.find((use) => use.fault && !use.isLoss)?.fault;
    if (fault) throw new UsageError(`${path}: cannot be exported to ONNX: ${fault.message}`);
    if (layer !== undefined) checkLayer(layer, network.layers);
    const features = network.featuresOf(layersOf({ network, layer }));
    const saved = {
      metadata,
      network,
      layer,
      features,
      file: tensors,
      hashed: await HashedRows.read(tensors, network, features),
    };
    const { graph, outputs } = translate(saved, path);
    const model = await encodeModel(graph, path);
    const manifest = createManifest(saved, outputs, model);
    const generates = "The graph gives each token's probabilities, given those before it. It does not generate text";
    return { model, manifest, notes: network.generates && layer === undefined ? [generates] : [] };
  }
  // A file that may be too large is verified only when its values are read, so that refusing it does not take seconds.
  return withSavedModel(path, module, convert, { maxEagerBytes: MAX_BYTES });
}

const layersOf = ({ network, layer }: Pick<SavedModel, "network" | "layer">): string[] =>
  layer === undefined ? network.predictingLayers : [layer];

interface Trace {
  readonly graph: Graph;
  readonly exporter: FormulaExporter;
  readonly outputs: readonly TracedOutput[];
}

/** A head's prediction, or a layer's vectors: [rows, size] or, for the tokens of the input `along`, [rows, steps, size]. */
interface TracedOutput {
  readonly name: string;
  readonly head?: Objective;
  readonly tensor: t.Tensor;
  readonly along?: string;
  /** Set if `tensor` is still scaled, and must be unscaled in doubles. */
  readonly scaling?: Scaling;
}

function trace(g: Builder, model: SavedModel, sizes: TraceSizes): Trace {
  const { network } = model;
  const feed = new OnnxFeed(g, model, sizes);
  const tensors = { training: false, seed: 0, find: (name: string) => feed.weight(name) };
  const graph = network.graph(feed, tensors, layersOf(model));
  const byRow = (x: t.Tensor, { sequence, validMask }: Value["items"]): Pick<TracedOutput, "tensor" | "along"> => ({
    tensor: sequence ? t.transpose(byStep(t.where(perRow(validMask, x), x, 0), sequence), [1, 0, 2]) : x,
    along: sequence?.input,
  });
  const vectorsOf = (name: string, layer: string): TracedOutput => {
    const { tensor, items } = graph.value(layer);
    return { name, ...byRow(flattenRows(tensor), items) };
  };
  if (model.layer !== undefined) return { graph, exporter: feed.exporter, outputs: [vectorsOf("output", model.layer)] };
  const heads = network.heads.map((head) => {
    const { output, estimates, hostScaling, items } = head.build(graph);
    const scaling = items.sequence || hostScaling?.transform ? undefined : hostScaling;
    const name = network.heads.length > 1 ? head.name : "output";
    return { name, head, scaling, ...byRow(scaling ? estimates! : output, items) };
  });
  const towers = network.heads.some(({ cost }) => cost.label === "item") ? (["query", "candidate"] as const) : [];
  const vectors = towers.map((name) => vectorsOf(name, network.retrieval![name]));
  return { graph, exporter: feed.exporter, outputs: [...heads, ...vectors] };
}

/** Two sets of sizes, all of them primes that divide no size in the model. Sequences that must be as long share one. */
function chooseSizes(model: SavedModel): TraceSizes[] {
  const { graph, outputs } = trace(new Builder(), model, { rows: 2, steps: new Map() });
  const sizes = new Set(t.dependencyOrder(outputs.map(({ tensor }) => tensor)).map(({ size }) => size));
  let prime = 100;
  const nextPrime = (): number => {
    const isComposite = (n: number): boolean => t.range(n).some((factor) => factor > 1 && n % factor === 0);
    do prime++;
    while (isComposite(prime) || [...sizes].some((size) => size % prime === 0));
    return prime;
  };
  const sequences = model.features.filter((name) => graph.value(name).items.sequence);
  return t.range(2).map(() => {
    const steps = new Map(sequences.map((name) => [name, nextPrime()]));
    for (const constraint of graph.constraints.filter((one) => "sameLengthAs" in one)) {
      const [from, to] = [constraint.input, constraint.sameLengthAs].map((name) => steps.get(name)!);
      for (const [name, size] of steps) if (size === from) steps.set(name, to);
    }
    return { rows: nextPrime(), steps };
  });
}

/** The name of the layer's output, [items, ...row], with its channels first. */
function emitLayer(g: Builder, model: SavedModel, node: Network["nodes"][number], { graph, exporter }: Trace): string {
  const { name, options } = node;
  if ("step" in node) throw new UnsupportedError("loops over time");
  const emit = (x: t.Tensor): string => exporter.emit(x, channelsFirstOrder(x));
  const rule = nativeLayers[options.type] as Rule | undefined;
  if (rule) {
    const { inputs, result } = graph.calls.get(name)!;
    const [input] = inputs;
    const y = rule(emit(input.tensor), { name, g, exporter, model, input, row: rowShapeOf(result) }, options);
    exporter.bind(result, () => y, channelsFirstOrder(result));
  }
  return emit(graph.value(name).tensor);
}

const unscaledInDoubles = (g: Builder, x: string, { scale, offset }: Scaling): string =>
  g.add(g.mul(g.cast(x, "float64"), g.constant("float64", scale)), g.constant("float64", offset));

function translate(model: SavedModel, path: string): { graph: OnnxGraph; outputs: OnnxOutput[] } {
  const { network, metadata } = model;
  const g = new Builder();
  const traces = chooseSizes(model).map((sizes) => trace(g, model, sizes));
  const refusals: string[] = [];
  const emitBoth = (subject: string, emit: (trace: Trace) => string): string => {
    try {
      const [first, second] = traces.map(emit);
      if (first !== second) throw new UnsupportedError("has a formula that depends on the number of rows or steps");
      return first;
    } catch (error) {
      if (!(error instanceof UnsupportedError)) throw error;
      refusals.push(`cannot export ${subject} to ONNX, since it ${error.message}`);
      return "";
    }
  };

  for (const node of network.nodesOf(layersOf(model))) {
    g.scope = node.name;
    const y = emitBoth(`layer ${node.name} (${node.options.type})`, (one) => emitLayer(g, model, node, one));
    // Later layers start from this output, and so never look into this layer's formula.
    for (const { graph, exporter } of traces) {
      const { tensor } = graph.value(node.name);
      exporter.bind(tensor, () => y, channelsFirstOrder(tensor));
    }
  }
  const outputs = traces[0].outputs.map(({ name, head, tensor, along, scaling }, i) => {
    g.scope = head?.name ?? name;
    const subject = head ? `the cost ${head.options.type}` : `the ${name}`;
    const result = emitBoth(subject, (one) => one.exporter.emit(one.outputs[i].tensor));
    const isTaken =
      Object.hasOwn(network.inputs, name) || traces[0].outputs.findIndex((other) => other.name === name) < i;
    const shape = [
      "batch",
      ...(along === undefined ? tensor.shape.slice(1) : [`${along}.steps`, tensor.shape.at(-1)!]),
    ];
    return {
      name,
      head,
      along,
      result: scaling ? unscaledInDoubles(g, result, scaling) : result,
      port: { name: isTaken ? `model.${name}` : name, type: scaling ? "float64" : "float32", shape } as const,
    };
  });
  if (refusals.length > 0)
    throw new UsageError(`${path}: ${refusals.join("; ")}; --format npy writes any model's tensors`);

  const inputs = model.features.flatMap((name) => Object.values(portsOf(name, network.inputs[name], metadata)));
  return { graph: g.finish(inputs, outputs), outputs };
}
