// The JSON beside an ONNX file: how raw rows become the graph's inputs, and what its output means. Programs that users
// have written read it, so a change to what a field means needs a new version. docs/import-export.md has the fields.

import { createHash } from "node:crypto";
import type { RunMetadata } from "../../checkpoint/index.js";
import {
  columnsOf,
  CYCLES,
  labelIndexOf,
  numberPatternOf,
  subwordsLayoutOf,
  tokenNamesOf,
  tokenPatterns,
  joinsOfRecords,
} from "../../data/index.js";
import type { Objective } from "../../gradientmachine/index.js";
import type { Job } from "../../job/index.js";
import type { HashedRows } from "./hashed-rows.js";
import { portsOf } from "./inputs.js";
import type { Port } from "./protobuf.js";
import type { SavedModel } from "./saved-model.js";

type InputOptions = Job["inputs"][string];
type Learned = RunMetadata<"model">["encoding"][string];

type Rules = {
  readonly [Type in InputOptions["type"]]: (
    options: InputOptions & { type: Type },
    learned: Learned & { type: Type },
    input: { name: string; below?: number; hashed: HashedRows },
  ) => object;
};

const numbered = (names: readonly string[], first = 0): Record<string, number> =>
  Object.fromEntries(names.map((name, i) => [name, first + i]));

const rules: Rules = {
  dense: ({ fill }, { firstIndex, missing, decimals }) => ({
    kind: "numbers",
    takesNaN: fill !== undefined,
    firstIndex,
    missingValues: missing,
    decimals,
  }),

  image: ({ fit, resample }) => ({ kind: "image", fit, resample }),

  mask: ({ fit, values, ignore }) => ({ kind: "mask", fit, values, ignore }),

  sparse: (options, { size, indexFrom, names, missing, decimals }) => ({
    kind: "sparse",
    size,
    firstIndex: options.columns === undefined ? indexFrom : undefined,
    names: names && numbered(names),
    missingValues: missing,
    decimals,
  }),

  buckets: ({ count }, { edges, missingBuckets, missing, decimals }) => ({
    kind: "buckets",
    edges,
    firstIds: edges.map((_, column) => column * (count + 1)),
    missingBuckets,
    missingValues: missing,
    decimals,
  }),

  date: (_options, { parts, span, dayFirst, missing }) => ({
    kind: "date",
    parts: parts.map((part) => ({ part, harmonics: part === "trend" ? undefined : CYCLES[part].harmonics })),
    span,
    dayFirst,
    missingValues: missing,
  }),

  ids: ({ cross }, { keys }, { name, below, hashed }) =>
    keys
      ? {
          kind: cross ? "cross" : "keys",
          aliases: cross ? keys.aliases.map((pairs) => Object.fromEntries(pairs)) : undefined,
          wholeNumber: numberPatternOf(keys).source,
          missing: "",
          unknown: 0,
          readsLiterals: keys.readsLiterals,
          maps: hashed.mapsOf(name, keys),
        }
      : { kind: "ids", below },

  text: ({ lowercase }, { vocabulary, end, rule, missing, readsLiterals }) => ({
    kind: "text",
    lowercase,
    pattern: tokenPatterns[rule].source,
    unknown: 0,
    end,
    missingValues: missing,
    readsLiterals,
    vocabulary: numbered(vocabulary.slice(1, end), 1),
  }),

  subwords: ({ pair, completion, trim, lowercase }, learned) => ({
    kind: "subwords",
    trim,
    lowercase,
    second: pair !== undefined ? "pair" : completion !== undefined ? "completion" : undefined,
    ...subwordsLayoutOf(learned, pair !== undefined),
    endTokens: learned.ends,
    tokenizer: JSON.parse(learned.files["tokenizer.json"]) as unknown,
    tokenizerConfig: JSON.parse(learned.files["tokenizer_config.json"] ?? "{}") as unknown,
  }),

  class(options, learned) {
    const { byKey, byFolded } = labelIndexOf(options, learned);
    return {
      kind: options.multiple ? "classSet" : "class",
      unknown: options.positive !== undefined && !learned.negatives ? 0 : undefined,
      missingValues: learned.missing,
      missingClass: learned.missingClass,
      isVerbatim: learned.match === "text" || undefined,
      classes: Object.fromEntries(byKey),
      lookalikes: Object.fromEntries(byFolded),
    };
  },
};

/** One of the graph's outputs: a head's prediction, or the vectors of a retrieval model's tower. */
export interface OnnxOutput {
  readonly name: string;
  readonly port: Port;
  readonly head?: Objective;
  /** For a sequence, the input whose tokens these are. */
  readonly along?: string;
}

export function createManifest(source: SavedModel, ports: readonly OnnxOutput[], model: Uint8Array): object {
  const { metadata } = source;
  const outputs = ports.map(({ name, port, head, along }) => {
    const label = head?.cost.label === "item" ? undefined : head?.labelName;
    const classes =
      label === undefined ? undefined : tokenNamesOf(metadata.job.inputs[label], metadata.encoding[label])?.names;
    return [
      name,
      {
        tensor: port,
        cost: head?.options.type,
        along,
        classes: classes && head!.cost.aligns ? [null, ...classes] : classes,
      },
    ] as const;
  });
  const inputs = source.features.map((name) => inputOf(name, source));
  return {
    format: "scull-onnx",
    // A reader of version 1 would keep the wrong end of such a row.
    version: inputs.some(({ keep }) => keep === "last") ? 2 : 1,
    sha256: createHash("sha256").update(model).digest("hex"),
    output: outputs[0][1],
    outputs: outputs.length > 1 ? Object.fromEntries(outputs) : undefined,
    inputs,
  };
}

function inputOf(name: string, { metadata, network, hashed }: SavedModel): Record<string, unknown> {
  const options = metadata.job.inputs[name];
  const learned = metadata.encoding[name];
  const columns = learned.placement?.columns ?? columnsOf(name, options);
  const constraints = network.constraints.filter(({ input }) => input === name);
  const min = (bounds: number[]): number | undefined => (bounds.length > 0 ? Math.min(...bounds) : undefined);
  const below = min(constraints.flatMap((constraint) => ("below" in constraint ? constraint.below : [])));
  const rule = rules[options.type] as (...args: [InputOptions, Learned, Parameters<Rules["ids"]>[2]]) => object;
  return {
    columns,
    ...portsOf(name, network.inputs[name], metadata),
    separator: "separator" in options ? options.separator : undefined,
    maxLength: "maxLength" in options ? options.maxLength : undefined,
    keep: "keep" in options ? options.keep : undefined,
    joins: learned.placement?.joins && joinsOfRecords(learned.placement),
    longest: min(constraints.flatMap((constraint) => ("longest" in constraint ? constraint.longest : []))),
    ...rule(options, learned, { name, below, hashed }),
  };
}
