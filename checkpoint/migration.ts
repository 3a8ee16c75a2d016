// Upgrades the metadata of a model or a checkpoint from format 1 to format 2. Format 2 saves in each input's encoding
// what format 1 left to the program: the spellings of missing values, the rule for tokens and the key spaces. A
// checkpoint gets exactly format 1's, so that its training rows are encoded as before. A model is also corrected where
// its own contents show that format 1 misread a value that training had seen.

import { z } from "zod";
import { range } from "../compute/index.js";
import {
  BOOLEAN_SPELLINGS,
  foldName,
  missingNumbers,
  missingWords,
  SHARED_SPACE,
  USUAL_MISSING,
  variesByRounding,
} from "../data/index.js";
import type { InputOptions, KeyEncoding } from "../data/index.js";
import { evaluatorOf, labelOf } from "../gradientmachine/index.js";
import { type Job, jobSchema } from "../job/index.js";

/** The fields that the migration reads. The schema of format 2 then checks all. */
const inputSchema = z.looseObject({
  placement: z.looseObject({ columns: z.array(z.union([z.string(), z.number()])) }).optional(),
  shape: z.array(z.number()).optional(),
  mean: z.array(z.number()).optional(),
  deviation: z.array(z.number()).optional(),
  classes: z.array(z.string()).optional(),
  keys: z.boolean().optional(),
});
type OldInput = z.output<typeof inputSchema>;

export const format1Schema = z.looseObject({
  job: jobSchema,
  encoding: z.record(z.string(), inputSchema),
  best: z.looseObject({ score: z.number() }).optional(),
});
type Format1 = z.output<typeof format1Schema>;

const MISSING_NUMBERS = ["#n/a", "n/a", "na", "nan", "null", "none", "?"];

/** The lines of a model's `TABLE.ids` tensors, or nothing for a checkpoint. */
type KeyLines = readonly string[] | undefined;

export function migrate(old: Format1, keyLines: KeyLines): object {
  const { job } = old;
  const inputs = Object.entries(old.encoding).map(([name, input]) => {
    const options = Object.hasOwn(job.inputs, name) ? job.inputs[name] : undefined;
    return [name, { ...input, ...(options && format2Fields(name, input, options, job, keyLines)) }] as const;
  });
  const best = old.best && { ...old.best, score: rescored(old.best.score, old) };
  // A model of format 1 predicts only its first cost.
  const cost =
    Array.isArray(job.cost) && keyLines
      ? job.cost.map((one, i) => (i > 0 && one.name ? { ...one, head: false } : one))
      : job.cost;
  // In format 1, validation windows overlapped the training ones.
  return { ...old, job: { ...job, cost }, encoding: Object.fromEntries(inputs), best, rowSpan: 1 };
}

/** Format 1's evaluators ignored row weights, and did not unscale labels. Null if the true score cannot be recovered. */
function rescored(score: number, { job, encoding }: Format1): number | null {
  const criterion = job.evaluators.map(evaluatorOf).find(({ name }) => name === job.train.best)?.options;
  if (!criterion) return score;
  const costs = [job.cost].flat();
  const names = costs.map((cost) => cost.name ?? ("definition" in cost ? cost.definition : cost.type));
  const cost = costs[criterion.cost === undefined ? 0 : names.indexOf(criterion.cost)];
  const label = labelOf(cost);
  const options = job.inputs[label];
  if (cost.rowWeight !== undefined || options.type === "image") return null;
  const scales = new Set(options.type === "dense" ? (encoding[label].deviation ?? [options.divideBy]) : [1]);
  const [scale] = scales;
  if (scales.size > 1 || (scale !== 1 && criterion.type === "ndcg")) return null;
  return criterion.type === "rmse" ? score * scale : score;
}

function format2Fields(name: string, input: OldInput, options: InputOptions, job: Job, keyLines: KeyLines): object {
  const isModel = keyLines !== undefined;
  const missing = isModel ? missingNumbers(undefined) : MISSING_NUMBERS;
  switch (options.type) {
    case "dense": {
      const isNoise = (value: number, i: number): boolean => isModel && variesByRounding(input.mean![i], value);
      return { missing, deviation: input.deviation?.map((value, i) => (isNoise(value, i) ? 1 : value)) };
    }
    case "sparse":
      return { missing };
    case "text":
      return { rule: options.tokens === "words" ? "alphanumerics" : options.tokens, missing: [], readsLiterals: false };
    case "class":
      return format2ClassFields(name, input.classes ?? [], options, job, isModel);
    case "ids":
      return input.keys ? { keys: keyEncodingOf(input, options, keyLines) } : {};
    case "buckets":
    case "date":
    case "subwords":
    case "image":
    case "mask":
      return {};
  }
}

function format2ClassFields(
  name: string,
  classes: readonly string[],
  { positive }: InputOptions & { type: "class" },
  { cost, data }: Job,
  isModel: boolean,
): object {
  const isLabel = [cost].flat().map(labelOf).includes(name);
  const usual = missingWords(undefined, data.format);
  const missing = usual.filter((spelling) => ![...classes, positive].flat().includes(spelling));
  if (positive === undefined) {
    const missingClass = classes.findIndex((label) => usual.includes(label));
    return { match: "look", missing, missingClass: isLabel || missingClass < 0 ? undefined : missingClass };
  }
  // The negative labels were not saved, but a lone one gave the class its name.
  if (classes[0] !== `not ${classes[1]}`) return { match: "look", missing, negatives: [classes[0]] };
  return isModel ? { match: "look", missing, missingClass: isLabel ? undefined : 0 } : { match: "value", missing: [] };
}

/** In format 1, a column's key space was its position. */
function keyEncodingOf(
  { placement, shape }: OldInput,
  options: InputOptions & { type: "ids" },
  keyLines: KeyLines,
): KeyEncoding {
  const unplaced = options.columns === undefined ? 1 : (shape ?? []).reduce((a, b) => a * b, 1);
  const columns = (placement?.columns ?? range(unplaced)).map(String);
  const spaces = columns.map((_, position) => (options.sharedKeys ? 0 : position));
  const spaceNames = columns.map((column, at): [string, number] => [
    options.sharedKeys ? SHARED_SPACE : foldName(column),
    spaces[at],
  ]);
  if (!keyLines) return { spaces, spaceNames, aliases: [[]], readsLiterals: false, trimsZeros: false };

  const groups = [["", ...USUAL_MISSING], ...BOOLEAN_SPELLINGS];
  const held = keyLines.map((line) => JSON.parse(line) as { column: string; id: string });
  const spellings = new Set(groups.flat());
  const seen = held.filter(({ id }) => spellings.has(id));
  // A spelling that training never saw becomes an alias of one in its group that it did see.
  const aliases = columns.map((column) =>
    groups.flatMap((group): [string, string][] => {
      const sources = options.sharedKeys ? columns : [column];
      const known = group.filter((id) => seen.some((one) => one.id === id && sources.includes(one.column)));
      return known.length === 0 ? [] : group.filter((id) => !known.includes(id)).map((id) => [id, known[0]]);
    }),
  );
  // Lists that were cut at their spaces left ids such as "[1,", which must go on being found.
  const readsLiterals = !held.some(({ id }) => /[[({,;|]/.test(id));
  return { spaces, spaceNames, aliases, readsLiterals, trimsZeros: false };
}
