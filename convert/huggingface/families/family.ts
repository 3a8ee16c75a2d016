// What a family of models gives for a config.json, and the parts of configs that families share.

import { z } from "zod";
import type { Job } from "../../../job/index.js";

/** Layers as a job writes them, by name. */
export type WrittenLayers = Record<string, { type: string; [option: string]: unknown }>;
export type Names = NonNullable<Job["init"]["names"]>;

/** A checkpoint's body: all from its input to a vector for each token. */
export interface Body {
  /** What the names of its tensors start with, in a checkpoint that has a head. */
  readonly prefix: string;
  readonly input:
    | { readonly name: "text"; readonly vocabularySize: number; readonly positions: number }
    | { readonly name: "image"; readonly size: readonly [number, number]; readonly channels: 1 | 3 };
  /** For a decoder: the token that a classifier skips at a text's end. */
  readonly paddingId?: number;
  /** The length of a token's vector. */
  readonly size: number;
  /** The repeated block, and the layers that read the input and use it. */
  readonly block: WrittenLayers;
  readonly layers: WrittenLayers;
  /** From names within the body to the file's, with no prefix. */
  readonly names: Names;
  /** The projections of attention that PEFT adapts by default. */
  readonly targets: readonly ("query" | "key" | "value")[];
  readonly classifier: {
    /** From the tokens of the layer `body` to the row that the last layer reads. `input` names what the body reads. */
    readonly layers: (input: string, paddingId?: number) => WrittenLayers;
    /** The file's names for those layers, with no prefix. */
    readonly names?: Record<string, string>;
    /** The file's name for the last layer. */
    readonly name: string;
    readonly bias: boolean;
  };
  /** The outputs of `pooler.dense`, if transformers' class with no head has that. */
  readonly poolerSize?: number;
  /** For a causal model: whether its head is its table, the layer `words`. */
  readonly language?: { readonly isTied: boolean };
}

export interface Family {
  /** The kind of head for each class that `architectures` may name. A body's head, if it has one, is left out. Exports take the first of a kind. */
  readonly architectures: Readonly<Record<string, "body" | "classifier" | "language">>;
  /** Checks a config.json, and turns it into layers. */
  readonly schema: z.ZodType<Body>;
}

export const count = z.int().positive();
export const rate = z.number().min(0).lt(1);
export const epsilon = z.number().positive();

/** A `pad_token_id`. Some old configs have -1, which no text holds. */
export const padTokenId = (usual: number | null): z.ZodType<number | undefined> =>
  z
    .int()
    .nullable()
    .default(usual)
    .transform((id) => (id !== null && id >= 0 ? id : undefined));

/** The table of a family whose padding token's row is not trained. */
export function wordEmbeddingOf(config: {
  vocab_size: number;
  hidden_size: number;
  pad_token_id?: number;
}): WrittenLayers[string] {
  const { vocab_size: rows, hidden_size: size, pad_token_id: paddingId } = config;
  return { type: "embedding", size, rows, ...(paddingId !== undefined && { paddingId }) };
}

/** A decoder's classifier reads the last token that is not padding. */
export const decoderClassifier: Body["classifier"] = {
  layers: (input, paddingId) => ({
    last:
      paddingId === undefined
        ? { type: "sequencePool", mode: "last" }
        : { type: "lastToken", input: ["body", input], paddingId },
  }),
  name: "score",
  bias: false,
};

/** A setting of which scull implements one value. */
export const only = <const T extends string | number | boolean>(value: T): z.ZodType<T | null | undefined> =>
  z.literal(value, `scull implements only ${JSON.stringify(value)}`).nullish();

/** A setting that scull does not implement. `what` names what it would turn on. */
export const absent = (what: string): z.ZodType<unknown> =>
  z
    .unknown()
    .refine(
      (value) => !value || (typeof value === "object" && Object.keys(value).length === 0),
      `scull does not implement ${what}`,
    )
    .optional();

const ACTIVATIONS = {
  gelu: "gelu",
  gelu_python: "gelu",
  gelu_new: "geluTanh",
  gelu_fast: "geluTanh",
  gelu_pytorch_tanh: "geluTanh",
  relu: "relu",
  silu: "silu",
  swish: "silu",
  hardswish: "hardswish",
  tanh: "tanh",
} as const;
type StoredActivation = keyof typeof ACTIVATIONS;

/** Gives scull's name for one of transformers' activations. */
export const activation = (usual: StoredActivation): z.ZodType<string> =>
  z
    .enum(Object.keys(ACTIVATIONS) as StoredActivation[])
    .default(usual)
    .transform((name) => ACTIVATIONS[name]);

/** The entries for an attention whose query, key and value are three modules in the file. */
export function joinedProjections(layer: string, modules: readonly string[], hasBias: boolean, rows?: number[]): Names {
  const entry = (part: string): Names => ({
    [`${layer}.in_proj_${part}`]: { from: modules.map((module) => `${module}.${part}`), ...(rows && { rows }) },
  });
  return { ...entry("weight"), ...(hasBias && entry("bias")) };
}
