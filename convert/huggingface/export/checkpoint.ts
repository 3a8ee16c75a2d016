// A saved model, seen as a checkpoint of the family that it began as.

import { adapterMatrices, computedTensor, type LazyTensor, mergedTensor, NameMap } from "../../../checkpoint/index.js";
import { readValues, type SavedFile, storedParts, toStored } from "../../../checkpoint/index.js";
import { product } from "../../../compute/index.js";
import { UsageError } from "../../../files/index.js";
import { type Adapter, adapterTensorsOf, isWithin, type Network } from "../../../gradientmachine/index.js";
import { formatShape, overlap } from "../../../util/index.js";
import type { Body } from "../families/family.js";
import type { Head } from "../heads.js";
import { namesOf } from "../model.js";
import { type Architecture, architectureOf } from "../pretrained.js";
import { headOf, type Output } from "./head.js";
import { expectedNetwork, LayerPairing } from "./layers.js";

/** An adapter of some rows of one of the checkpoint's matrices, as they are before any transposing. */
export interface StoredAdapter extends Pick<Adapter, "firstRow" | "rows" | "scale"> {
  /** Adapters with one A have the same `nameOfA`. */
  readonly nameOfA: string;
  readonly a: LazyTensor;
  readonly b: LazyTensor;
}

export interface StoredTensor {
  /** With any adapters merged. */
  readonly values: LazyTensor;
  /** Whether it may differ from that of the weights which the run started from, other than by its adapters. */
  readonly isChanged: boolean;
  readonly isTransposed: boolean;
  readonly adapters: readonly StoredAdapter[];
}

export interface Checkpoint {
  /** The architecture of the checkpoint that the run started from. */
  readonly original: Architecture;
  readonly head: Head;
  /** The model's input that the body reads. */
  readonly input: string;
  /** Whether a language model's head is its table. */
  readonly isTied: boolean;
  /** The token that a decoder's classifier skips at a text's end. */
  readonly paddingId?: number;
  /** By transformers' names. A tied head is here too. */
  readonly tensors: ReadonlyMap<string, StoredTensor>;
  readonly notes: readonly string[];
}

type Model = SavedFile<"model">;

const HEAD = "head.weight";
const TABLE = "body.words.weight";

/** Throws UsageError with the reason why the model is no such checkpoint. */
export function asCheckpoint(model: Model, network: Network): Checkpoint {
  const { pretrained, job, encoding } = model.metadata;
  if (!pretrained) throw new UsageError("it did not start from a Hugging Face folder, so no config describes it");
  const original = architectureOf("", pretrained.files);
  const { head, outputs } = headOf(network, encoding);
  if (head.type === "nextToken" && !original.body.language)
    throw new UsageError(`it predicts the next token, which a ${original.family} model does not`);
  const [paddingId] = network.nodes.flatMap(({ options }) => (options.type === "lastToken" ? options.paddingId : []));
  // The job may tie or untie the head whatever the config says, so the expected network has it untied.
  const body = { ...original.body, paddingId, language: original.body.language && { isTied: false } };
  const expected = expectedNetwork(body, outputs ? { type: "numbers", size: outputs.at(-1)!.row + 1 } : head);
  const [pairing, ...otherTowers] = network.objectives[0].layers.map(
    (layer) => new LayerPairing(expected, network, layer),
  );
  checkInput(model, pairing.input, body);

  const names = new NameMap(namesOf(body, head));
  const tensors = new Map<string, StoredTensor>();
  const frozen = new Set(network.frozenNames);
  const identityOf = (name: string): string => network.identityOf(name);
  const isTied =
    head.type === "nextToken" && identityOf(pairing.tensorFor(HEAD)) === identityOf(pairing.tensorFor(TABLE));
  for (const { name, shape } of expected.parameters) {
    const own = pairing.tensorFor(name);
    const twin = otherTowers.map((tower) => tower.tensorFor(name)).find((one) => identityOf(one) !== identityOf(own));
    if (twin) throw new UsageError(`it has two encoders, since ${twin} is not the same as ${own}`);
    const merged = mergedTensor(model.tensors, network, own);
    if (merged.shape.join() !== shape.join())
      throw new UsageError(`${own} is ${formatShape(merged.shape)}, but the config describes ${formatShape(shape)}`);

    const isClassifier = name.startsWith("head.") && head.type !== "nextToken";
    const isShared = name === HEAD && network.ownerOf(own) === network.ownerOf(pairing.tensorFor(TABLE));
    const isRetied = name === HEAD && isShared !== original.body.language?.isTied;
    const isFresh = job.init.fresh.some((entry) => isWithin(network.ownerOf(own), entry));
    const isChanged = isClassifier || isRetied || isFresh || !frozen.has(network.ownerOf(own));
    const values = isClassifier && outputs ? withOutputs(merged, outputs) : merged;
    const conversion = names.conversionOf(name);
    const parts = storedParts(conversion, name, values.shape);
    for (const [stored, part] of toStored(conversion, name, values)) {
      const adapters = adaptersIn(
        model,
        network,
        own,
        parts.find((one) => one.name === stored)!,
      );
      tensors.set(stored, { values: part, isChanged, isTransposed: conversion.transpose === true, adapters });
    }
  }
  if (!body.classifier.bias && outputs?.some(({ offset }) => offset !== 0))
    throw new UsageError(
      `a ${original.family} classifier has no bias, with which to add its label's mean or its cost's shift. Train it without \`standardize\` or \`negativesKept\``,
    );

  const pooler = head.type === "vectors" ? poolerOf(body) : [];
  const notes =
    pooler.length > 0 ? ["The model has no pooler, so the export's is zeros. Its vectors do not use one"] : [];
  return { original, head, input: pairing.input, isTied, paddingId, tensors: new Map([...tensors, ...pooler]), notes };
}

function checkInput({ metadata: { encoding } }: Model, name: string, { input }: Body): void {
  const own = encoding[name];
  const type = input.name === "text" ? "subwords" : "image";
  if (own.type !== type) throw new UsageError(`its input ${name} is of type ${own.type}, and not ${type}`);
  if (own.type === "image" && input.name === "image" && own.shape.slice(1).join() !== input.size.join())
    throw new UsageError(
      `its images are ${own.shape.slice(1).join(" × ")}, and the config's ${input.size.join(" × ")}`,
    );
}

/** The adapters of the model's tensor `name` that lie in one stored part of it. */
function adaptersIn(
  model: Model,
  network: Network,
  name: string,
  part: Pick<Adapter, "firstRow" | "rows">,
): StoredAdapter[] {
  const span = ({ firstRow, rows }: typeof part): { offset: number; size: number } => ({
    offset: firstRow,
    size: rows,
  });
  return network.adapters
    .filter((adapter) => adapter.weight === name && overlap(span(adapter), span(part)).size > 0)
    .map((adapter) => {
      const [a, b] = adapterMatrices(model.tensors, network, adapter);
      const nameOfA = network.ownerOf(adapterTensorsOf(adapter.name)[0]);
      return { ...adapter, firstRow: adapter.firstRow - part.firstRow, nameOfA, a, b };
    });
}

/** A head's weight or bias, with a row for each of the `outputs`. */
function withOutputs(tensor: LazyTensor, outputs: readonly Output[]): LazyTensor {
  const width = product(tensor.shape.slice(1));
  const isBias = tensor.shape.length === 1;
  return computedTensor(tensor.shape.with(0, outputs.length), async () => {
    const values = await readValues(tensor);
    const rowOf = ({ row, scale, offset }: Output): number[] =>
      Array.from(values.subarray(row * width, (row + 1) * width), (value) => scale * value + (isBias ? offset : 0));
    return Float32Array.from(outputs.flatMap(rowOf));
  });
}

/** transformers would draw a pooler at random for a checkpoint that lacks it. */
function poolerOf({ poolerSize, size }: Body): [string, StoredTensor][] {
  if (poolerSize === undefined) return [];
  return Object.entries({ weight: [poolerSize, size], bias: [poolerSize] }).map(([part, shape]) => {
    const values = computedTensor(shape, async () => new Float32Array(product(shape)));
    return [`pooler.dense.${part}`, { values, isChanged: false, isTransposed: false, adapters: [] }];
  });
}
