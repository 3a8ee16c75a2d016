// The keys of a job for a checkpoint's body under any head: its layers, and where their tensors are in the folder.

import { resolve } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { range } from "../../compute/index.js";
import { UsageError } from "../../files/index.js";
import { isWithin } from "../../gradientmachine/index.js";
import type { Body, Names, WrittenLayers } from "./families/family.js";
import type { Head } from "./heads.js";
import { readPaddingId } from "./inputs.js";
import type { Pretrained } from "./pretrained.js";
import type { Pooling } from "./sentence-transformers.js";

type Parameters = Record<string, { sameAs: string }>;

/** The layer `body` is the block of that name, which includes any pooling to vectors. Any other head ends in `head`. */
export interface PretrainedModel {
  readonly blocks: Record<string, { layers: WrittenLayers }>;
  readonly layers: WrittenLayers;
  readonly parameters: Parameters;
  readonly init: { from: string; names: Names; unused: string[]; fresh: string[] };
  /** PEFT's defaults. `parameters` are further entries that the job needs with these targets. */
  readonly lora: { targets: string[]; train: string[]; parameters: Parameters };
}

export const LANGUAGE_HEAD = "lm_head";

/** `input` is the job's name for the input that the body reads. */
export async function modelOf(
  pretrained: Pretrained,
  head: Head = pretrained.head,
  input: string = pretrained.body.input.name,
): Promise<PretrainedModel> {
  const { body, folder } = pretrained;
  const init = initOf(pretrained, head);
  if (head.type === "nextToken" && (!body.language || init.fresh.length > 0))
    throw new UsageError(`${folder}: this ${pretrained.family} checkpoint has no head that predicts the next token`);
  const isTied = head.type === "nextToken" && body.language!.isTied;
  const trainsHead = head.type === "classes" || head.type === "numbers";
  // A new classifier skips what transformers would pad its batches with, so that its export can do the same.
  const isNewClassifier = body.language && trainsHead && !isDeepStrictEqual(head, pretrained.head);
  const paddingId = isNewClassifier ? await readPaddingId(folder, body, pretrained.input) : body.paddingId;
  return {
    ...layersOf({ ...body, paddingId }, head, input),
    parameters: isTied ? { "head.weight": { sameAs: "body.words.weight" } } : {},
    init,
    lora: {
      targets: body.targets.map((projection) => `body.layers.*.attention.${projection}`),
      train: trainsHead ? [...new Set([...init.fresh, "head"])] : [],
      parameters: sharedAdapters(body),
    },
  };
}

export function layersOf(body: Body, head: Head, input: string): Pick<PretrainedModel, "blocks" | "layers"> {
  const pooling = head.type === "vectors" ? poolingLayers(head, Object.keys(body.layers).at(-1)!) : {};
  return {
    blocks: { layer: { layers: body.block }, body: { layers: { ...body.layers, ...pooling } } },
    layers: { body: { type: "block", block: "body", input }, ...headLayers(body, head, input) },
  };
}

function poolingLayers({ modes, normalize }: Pooling, tokens: string): WrittenLayers {
  const pools = modes.map((mode) => [mode, { type: "sequencePool", input: tokens, mode }] as const);
  return {
    ...Object.fromEntries(pools),
    ...(modes.length > 1 && { joined: { type: "concat", input: modes } }),
    ...(normalize && { unit: { type: "rowL2Norm" } }),
  };
}

function headLayers({ classifier, input, paddingId }: Body, head: Head, inputName: string): WrittenLayers {
  if (head.type === "vectors") return {};
  if (head.type === "nextToken" && input.name === "text")
    return { previous: { type: "delay" }, head: { type: "fc", size: input.vocabularySize, bias: false } };
  const size = head.type === "classes" ? head.classes.length : head.type === "numbers" ? head.size : 0;
  return { ...classifier.layers(inputName, paddingId), head: { type: "fc", size, bias: classifier.bias } };
}

/** The table of names for a checkpoint with this head. By default the body has the prefix that transformers gives it. */
export function namesOf(body: Body, head: Head, prefix = head.type === "vectors" ? "" : body.prefix): Names {
  const prefixed = (entry: Names[string]): Names[string] => {
    if (typeof entry !== "object") return `${prefix}${entry}`;
    const { from } = entry;
    return { ...entry, from: Array.isArray(from) ? from.map((name) => prefix + name) : prefix + from };
  };
  const names = Object.fromEntries(Object.entries(body.names).map(([key, entry]) => [`body.${key}`, prefixed(entry)]));
  if (head.type === "vectors") return names;
  if (head.type === "nextToken") return body.language?.isTied ? names : { ...names, head: LANGUAGE_HEAD };
  const pooler = Object.entries(body.classifier.names ?? {}).map(([key, name]) => [key, prefixed(name)] as const);
  return { ...names, ...Object.fromEntries(pooler), head: body.classifier.name };
}

function initOf({ folder, body, head: own, tensors }: Pretrained, head: Head): PretrainedModel["init"] {
  const isStored = (module: unknown): boolean => tensors.some((name) => isWithin(name, String(module)));
  const prefix = tensors.some((name) => name.startsWith(body.prefix)) ? body.prefix : "";
  const names = namesOf(body, head, prefix);
  // Of a tied pair, some programs keep the head in place of the table.
  if (body.language?.isTied && !isStored(names["body.words"]) && isStored(LANGUAGE_HEAD))
    names["body.words"] = LANGUAGE_HEAD;

  const headKeys = Object.keys(names).filter((key) => !isWithin(key, "body"));
  // A new head must start fresh, even if the stored one has the same number of classes and so would load.
  if (head.type !== "nextToken" && !isDeepStrictEqual(head, own)) delete names.head;
  const used = Object.values(names).filter((entry) => typeof entry === "string");
  // Only a new head may have fresh tensors. If the checkpoint's own head lacks one, loading must fail.
  const isFresh = (key: string): boolean => !isDeepStrictEqual(head, own) && (!(key in names) || !isStored(names[key]));
  const spare = [`${prefix}pooler`, "cls", body.classifier.name, LANGUAGE_HEAD];
  return {
    from: resolve(folder),
    names,
    unused: spare.filter((module) => isStored(module) && !used.some((name) => isWithin(name, module))),
    fresh: headKeys.filter(isFresh),
  };
}

/** Where the three projections are one module in the file, PEFT gives them one A. */
function sharedAdapters({ targets, layers }: Body): Parameters {
  if (!targets.includes("key")) return {};
  const entries = range(Number(layers.layers.repeat)).flatMap((i) => {
    const matrixOf = (projection: string): string => `body.layers.${i}.attention.${projection}.lora_A`;
    return ["key", "value"].map((projection) => [matrixOf(projection), { sameAs: matrixOf("query") }] as const);
  });
  return Object.fromEntries(entries);
}
