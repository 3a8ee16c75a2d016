// Writes a first job for a data file, as YAML with comments.

import { dirname, relative, sep } from "node:path";
import { Document, isCollection, type Pair, type Scalar, YAMLMap } from "yaml";
import { type Entry, labelSummary, modelOf, validationOf } from "./model.js";
import { type DraftRequest, type Plan, planJob } from "./plan.js";

export interface Draft {
  readonly text: string;
  /** Lines for the user: what was found, and what to beware of. The text has them too. */
  readonly notes: readonly string[];
  readonly warnings: readonly string[];
}

const WIDTH = 120;

/** The job's paths start at the folder of `jobFile`, which the caller writes. */
export async function draftJob(request: DraftRequest, jobFile: string): Promise<Draft> {
  const plan = await planJob(request);
  const { inputs, layers, rest } = modelOf(plan);
  const document = new Document();
  const warn = (warnings: readonly string[]): string[] => warnings.map((warning) => `Warning: ${warning}.`);

  function pairOf([key, value, ...comments]: Entry): Pair {
    const pair = document.createPair<Scalar>(key, value);
    if (isCollection(pair.value) && !(value instanceof YAMLMap)) pair.value.flow = true;
    if (comments.length > 0) pair.key.commentBefore = comments.flatMap(wrapped).join("\n");
    return pair;
  }
  const blockOf = (entries: readonly Entry[]): YAMLMap => Object.assign(new YAMLMap(), { items: entries.map(pairOf) });

  document.commentBefore = " A first job from scull init. Check its guesses before you trust its scores.";
  document.contents = blockOf([
    ["data", blockOf(dataOf(plan, request, dirname(jobFile))), ...warn(plan.warnings.data)],
    ["inputs", blockOf(inputs), ...warn(plan.warnings.inputs)],
    ["layers", blockOf(layers)],
    ...rest,
  ]);
  return {
    text: document.toString({ lineWidth: WIDTH, flowCollectionPadding: true }),
    notes: [readingOf(plan), ...(plan.table.notes ?? []), labelSummary(plan)],
    warnings: Object.values(plan.warnings).flat(),
  };
}

/** The lines of a comment. A control character in a user's text would end it, or be refused. */
function wrapped(comment: string): string[] {
  const plain = comment.replaceAll(/[\p{Cc}\p{Zl}\p{Zp}]/gu, " ");
  return plain.match(new RegExp(`\\S.{0,${WIDTH - 6}}(?=\\s|$)|\\S+`, "gu"))!.map((line) => ` ${line}`);
}

function readingOf({ source: { format, header }, table, rows }: Plan): string {
  const columns = format === "libsvm" ? "" : ` of ${table.width} columns`;
  const named = header === undefined ? "" : header ? " with a header" : " with no header";
  return `Read ${rows} rows${columns}, as ${format}${named}`;
}

function dataOf(plan: Plan, { file, test }: DraftRequest, folder: string): Entry[] {
  const { format, header } = plan.source;
  const pathTo = (path: string): string => relative(folder, path).replaceAll(sep, "/") || ".";
  const entries: Entry[] = [
    ["format", format],
    ["header", header, ...(header ? [] : ["The first row looks like data, so columns go by their numbers, from 0."])],
    ["train", pathTo(file)],
    ["validation", validationOf(plan), "This share of the training rows is held out, and scored after each pass."],
    ["test", test && pathTo(test)],
    ["maxBadRows", plan.badRows || undefined, "The run lists the rows that it skips in bad-rows.txt."],
  ];
  return entries.filter(([, value]) => value !== undefined);
}
