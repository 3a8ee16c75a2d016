// Writes a first job for a data file, as YAML with comments.

import { dirname, relative, sep } from "node:path";
import { Document, isCollection, type Pair, type Scalar, YAMLMap } from "yaml";
import { refuseUrl, UsageError } from "../../files/index.js";
import { anchored } from "../../job/index.js";
import { type Entry, labelSummary, modelOf, validationOf } from "./model.js";
import { type DraftRequest, type Plan, planJob } from "./plan.js";
import { badRowsOf } from "./trial.js";

export interface Draft {
  readonly text: string;
  /** Lines for the user: what was found, and what to beware of. The text has them too. */
  readonly notes: readonly string[];
  readonly warnings: readonly string[];
}

const WIDTH = 120;

/** What reading the data as training will has shown. */
interface Trial {
  readonly validation?: number;
  readonly badRows: readonly string[];
}

/** The job's paths start at the folder of `jobFile`, which the caller writes. */
export async function draftJob(request: DraftRequest, jobFile: string): Promise<Draft> {
  for (const path of [request.file, jobFile]) refuseUrl(path);
  const plan = await planJob(request);
  const { overrides = [] } = request;
  async function tryWith(validation?: number): Promise<Trial> {
    const job = documentOf(plan, request, jobFile, { validation, badRows: [] }).toJS() as object;
    return { validation, badRows: await badRowsOf(job, jobFile, overrides) };
  }
  // The rows that are held out may be the only ones with a rare class, or with a number in some column.
  const trial = await tryWith(validationOf(plan)).catch((error: unknown) => {
    if (error instanceof UsageError && validationOf(plan)) return tryWith();
    throw error;
  });

  const document = documentOf(plan, request, jobFile, trial);
  for (const { path, value } of anchored(overrides)) {
    if (value === null) document.deleteIn(path);
    else document.setIn(path, document.createNode(value, { flow: true }));
  }
  return {
    text: document.toString({ lineWidth: WIDTH, flowCollectionPadding: true }),
    notes: [readingOf(plan), ...(plan.table.notes ?? []), labelSummary(plan)],
    warnings: [...skippedIn(trial), ...Object.values(plan.warnings).flat()],
  };
}

function skippedIn({ badRows: { length, 0: first } }: Trial): string[] {
  return length === 0
    ? []
    : [`Training will skip ${length === 1 ? "1 bad row:" : `${length} bad rows, such as`} ${first}`];
}

function documentOf(plan: Plan, request: DraftRequest, jobFile: string, trial: Trial): Document {
  const { inputs, layers, rest } = modelOf(plan, trial.validation !== undefined);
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
    ["data", blockOf(dataOf(plan, request, dirname(jobFile), trial)), ...warn(plan.warnings.data)],
    ["inputs", blockOf(inputs), ...warn(plan.warnings.inputs)],
    ["layers", blockOf(layers)],
    ...rest,
  ]);
  return document;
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

function dataOf(plan: Plan, { file, test }: DraftRequest, folder: string, trial: Trial): Entry[] {
  const { format, header, skip } = plan.source;
  const pathTo = (path: string): string => relative(folder, path).replaceAll(sep, "/") || ".";
  const entries: Entry[] = [
    ["format", format],
    ["header", header, ...(header ? [] : ["The first row looks like data, so columns go by their numbers, from 0."])],
    ["train", pathTo(file)],
    ["validation", trial.validation, "This share of the training rows is held out, and scored after each pass."],
    ["test", test && pathTo(test)],
    ["skip", skip],
    ["maxBadRows", trial.badRows.length || undefined, "The run lists the rows that it skips in bad-rows.txt."],
  ];
  return entries.filter(([, value]) => value !== undefined);
}
