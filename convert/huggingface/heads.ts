// What a model predicts from its body's tokens, and which head a checkpoint has.

import { z } from "zod";
import { CONFIG_FILE } from "../../checkpoint/index.js";
import { limits } from "../../data/index.js";
import { formatList } from "../../util/index.js";
import { type Body, count, type Family } from "./families/family.js";
import { type Pooling, poolingIn } from "./sentence-transformers.js";
import type { Settings } from "./settings.js";

export type Head =
  /** With `multiple`, a row may have any number of the classes. */
  | { readonly type: "classes"; readonly classes: readonly string[]; readonly multiple?: boolean }
  | { readonly type: "numbers"; readonly size: number }
  | ({ readonly type: "vectors" } & Pooling)
  | { readonly type: "nextToken" };

const classifierSchema = z.object({
  id2label: z.record(z.string(), z.union([z.string(), z.number(), z.boolean()])).nullish(),
  num_labels: count.max(limits.classes).default(2),
  problem_type: z.enum(["single_label_classification", "multi_label_classification", "regression"]).nullish(),
});

export function headIn(settings: Settings, family: Family, body: Body): Head {
  const name = z.enum(Object.keys(family.architectures));
  const { architectures } = settings.read(CONFIG_FILE, z.object({ architectures: z.array(name).nullish() }));
  const pooling = poolingIn(settings);
  if (pooling) return { type: "vectors", ...pooling };
  const kind = architectures?.length ? family.architectures[architectures[0]] : "body";
  if (kind === "language") return { type: "nextToken" };
  if (kind === "classifier") return classifierIn(settings);
  return { type: "vectors", modes: [body.input.name === "image" ? "first" : "mean"], normalize: false };
}

function classifierIn(settings: Settings): Head {
  const { id2label: labels, num_labels, problem_type: problem } = settings.read(CONFIG_FILE, classifierSchema);
  const size = labels ? Object.keys(labels).length : num_labels;
  if (problem === "regression" || (size === 1 && !problem)) return { type: "numbers", size };
  if (size < 2) throw settings.error(CONFIG_FILE, `id2label: expected two classes or more, found ${size}`);

  // ImageNet has two classes that are called crane.
  const classes = new Set<string>();
  const renamed: string[] = [];
  for (let id = 0; id < size; id++) {
    const given = labels ? labels[id] : `LABEL_${id}`;
    if (given === undefined)
      throw settings.error(CONFIG_FILE, `id2label: expected the ids 0 to ${size - 1}, found none for ${id}`);
    const label = String(given).trim();
    const distinct = label === "" || classes.has(label) ? `${label} (${id})`.trim() : label;
    if (distinct !== label) renamed.push(JSON.stringify(distinct));
    classes.add(distinct);
  }
  if (renamed.length > 0)
    settings.note(
      CONFIG_FILE,
      `each class needs a name of its own, so some have their ids too: ${formatList(renamed)}`,
    );
  return {
    type: "classes",
    classes: [...classes],
    ...(problem === "multi_label_classification" && { multiple: true }),
  };
}
