// Turns a saved model into an ONNX file that gives its predictions, and the JSON that goes beside it.

import { type TensorFile, UsageError } from "../../files/index.js";
import { type Move, type Network, rowLayouts } from "../../gradientmachine/index.js";
import { withSavedModel } from "../../inference/index.js";
import { activations } from "./activations.js";
import { Builder } from "./builder.js";
import { predictions } from "./costs.js";
import { HashedRows } from "./hashed-rows.js";
import { declareInput } from "./inputs.js";
import { takesApart } from "./layers/attention.js";
import { exporterOf } from "./layers/index.js";
import { manifestOf, type Source } from "./manifest.js";
import { encodeModel, type Graph } from "./protobuf.js";
import { flattened, together, type Value } from "./values.js";
import { Weights } from "./weights.js";

export interface OnnxExport {
  readonly model: Uint8Array;
  readonly manifest: object;
  /** Lines for the user. */
  readonly notes: readonly string[];
}

/** `module` is a job that gives the model back its code. */
export function toOnnx(path: string, module?: string): Promise<OnnxExport> {
  return withSavedModel(path, module, async ({ facts, tensors }, network) => {
    const obstacles = obstaclesIn(network);
    if (obstacles.length > 0)
      throw new UsageError(
        `${path}: cannot export ${obstacles.join(", ")} to ONNX; --format npy writes any model's tensors`,
      );
    const source = { facts, network, hashed: await HashedRows.read(tensors, network) };
    const { graph, along } = translate(source, tensors);
    const model = await encodeModel(graph, path);
    const manifest = manifestOf(source, graph.output, along, model);
    const generates = "The graph gives each token's probabilities, given those before it. It does not generate text";
    return { model, manifest, notes: network.generates ? [generates] : [] };
  });
}

function obstaclesIn({ predictingNodes, objectives: [{ options: cost }] }: Network): string[] {
  const layers = predictingNodes.filter(({ options }) => !exporterOf(options));
  return [
    ...layers.map(({ name, options }) => `layer ${name} (${options.type})`),
    ...(Object.hasOwn(predictions, cost.type) ? [] : [`the cost ${cost.type}`]),
  ];
}

/** What an image that follows an augment layer gets outside training. Negative pads cut. */
function centreCrop(g: Builder, x: Value, { window: { image, padding, size, centre } }: Move): Value {
  const before = [0, 1].map((axis) => padding[axis] - centre[axis]);
  const after = [0, 1].map((axis) => size[axis] - image[axis] - before[axis]);
  return { ...x, tensor: g.op("Pad", [x.tensor, [0, 0, ...before, 0, 0, ...after]]), row: [x.row[0], ...size] };
}

/** `along` is the input whose tokens the output is for, if it is a sequence. */
function translate({ facts, network, hashed }: Source, file: TensorFile): { graph: Graph; along?: string } {
  const g = new Builder();
  const layoutOf = rowLayouts(network);
  const values = new Map<string, Value>();
  const valuesOf = (names: readonly string[]): Value[] => names.map((name) => values.get(name)!);

  for (const name of network.featuresOf()) {
    g.scope = name;
    values.set(name, declareInput(g, name, network.inputs[name], facts));
  }
  for (const { name, sources, options } of network.predictingNodes) {
    g.scope = name;
    const { row, along } = layoutOf(name);
    const given = sources.map((source) =>
      network.alignment.movesInto(name, source).reduce((x, move) => centreCrop(g, x, move), values.get(source)!),
    );
    const inputs = takesApart(options.type) ? given : together(given);
    const y = exporterOf(options)!(inputs, options, { g, weights: new Weights(g, file, network, name), hashed, row });
    const sequence = along === undefined ? undefined : values.get(along)!.sequence;
    values.set(name, { tensor: activations[options.activation ?? "linear"](g, y), row, sequence });
  }

  const [objective] = network.objectives;
  g.scope = objective.name;
  const judged = together(valuesOf(objective.layers));
  const outputs = judged.map((x) => flattened(g, x));
  const tensor = predictions[objective.options.type]!(g, outputs, objective, new Weights(g, file, network, g.scope));
  const size = objective.size + Number(objective.cost.aligns ?? false);
  const along = objective.layers.map((name) => layoutOf(name).along).find((input) => input !== undefined);
  const graph = g.finish(judged[0].sequence?.masked({ tensor, row: [size] }) ?? tensor, {
    name: Object.hasOwn(network.inputs, "output") ? "model.output" : "output",
    type: "float32",
    shape: along === undefined ? ["batch", size] : ["batch", `${along}.steps`, size],
  });
  return { graph, along };
}
