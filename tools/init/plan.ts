// Looks at a data file, and decides what a job for it reads, predicts and leaves out.

import { range } from "../../compute/index.js";
import { readPretrained } from "../../convert/index.js";
import { checkRereadable, ColumnFinder, describe, optionsForEvalFile, type Table } from "../../data/index.js";
import { UsageError } from "../../files/index.js";
import type { Override } from "../../job/index.js";
import { formatList } from "../../util/index.js";
import { detectFormat, type FileOptions, readColumns } from "./detect-format.js";
import type { Draft } from "./draft.js";
import { type Field, fieldsOf, whyUnusable } from "./fields.js";
import { type FileProfile, profileFile } from "./file-profile.js";
import { draftFineTuning, type FineTuningRequest } from "./fine-tuning/draft.js";
import { draftForecast, isOneSeries } from "./forecast.js";
import { findImage } from "./image.js";
import { guessLabel, imbalanceOf, type LabelTask, taskOf } from "./label.js";
import { copiesLabel, separatesClasses } from "./leaks.js";
import { isNumeric, missingAmongNumbers } from "./missing-values.js";
import { draftRetrieval, findLog } from "./retrieval.js";
import { summaryRowsIn } from "./summary-rows.js";
import { draftTable, type TablePlan } from "./table.js";

export interface InitRequest extends FineTuningRequest {
  /** A Hugging Face folder, to fine-tune. */
  readonly from?: string;
  /** The columns of a log, for retrieval. */
  readonly user?: string;
  readonly item?: string;
  /** The rows to forecast. */
  readonly horizon?: number;
  readonly test?: string;
  /** Keys of the job that the user has set. */
  readonly overrides?: readonly Override[];
}

/** How a file is read, and the job for it. */
export interface FilePlan {
  readonly source: FileOptions;
  readonly table: Table;
  readonly rows: number;
  /** Warnings about rows that are left out. */
  readonly skipped: readonly string[];
  readonly draft: Draft;
}

/** Limits the warnings about single columns, so that a wide table cannot bury the job. */
const MAX_WARNINGS = 20;

/** The most spellings that an input's `missing` takes. */
const MAX_MISSING_TEXTS = 1000;

export async function planJob(request: InitRequest): Promise<FilePlan> {
  const { file, label: named, horizon, test, overrides = [] } = request;
  if (test !== undefined) checkRereadable([test]);
  const setting = (key: string): unknown => overrides.findLast(({ path }) => path.join(".") === key)?.value;
  const pretrained = request.from === undefined ? undefined : await readPretrained(request.from);
  const known = named ?? request.item ?? request.completion ?? request.pair ?? request.text ?? request.image;
  let source = await detectFormat(file, known, overrides, pretrained);
  const { table, warnings: rare } = await readColumns(file, source, known);
  const given = named === undefined ? undefined : new ColumnFinder(table).find(named);
  const skipped: string[] = [];
  /** Profiles the file again if there are rows to leave out, unless the user has said which. */
  async function withoutSummaries(read: () => Promise<FileProfile>, rounds = 2): Promise<FileProfile> {
    const whole = await read();
    const isGiven = source.format === "libsvm" || overrides.some(({ path }) => path.join(".") === "data.skip");
    const summaries = isGiven ? [] : summaryRowsIn(whole);
    if (summaries.length === 0) return whole;
    source = { ...source, skip: [...(source.skip ?? []), ...summaries.map(({ pattern }) => pattern)] };
    skipped.push(...summaries.map(({ warning }) => warning));
    return rounds > 1 ? withoutSummaries(read, rounds - 1) : read();
  }

  const all = range(table.width);
  const { columns } = new ColumnFinder(table).save(all);
  const train = await withoutSummaries(() => profileFile(file, source, columns, () => all));
  const fields = fieldsOf(train, source.format === "libsvm");
  const planOf = (draft: Draft): FilePlan => ({
    source,
    table: train.table,
    rows: train.rows,
    skipped: skipped.slice(0, MAX_WARNINGS),
    draft,
  });
  if (pretrained) return planOf(await draftFineTuning(pretrained, train, fields, request, setting));
  if (fields.length < 2)
    throw new UsageError(`${file}: expected a label and at least one more column, found one column`);

  const [user, item] = [request.user, request.item].map((name) =>
    name === undefined ? undefined : fields[new ColumnFinder(table).find(name)],
  );
  const log =
    user && item ? { user, item } : named === undefined && horizon === undefined ? findLog(fields) : undefined;
  if (log) return planOf(draftRetrieval(file, fields, log.user, log.item, train.rows));

  const { field: label, why: guess } =
    given === undefined ? guessLabel(file, fields) : { field: fields[given] ?? fields[0], why: undefined };
  const image = findImage(fields.filter((field) => field !== label));
  const task = taskOf(file, label, image !== undefined, setting);
  const pixels = new Set(image?.fields);
  const others = fields.filter((field) => field !== label && !pixels.has(field));
  const { features, warnings } = chooseFeatures(others, label, task);
  if (features.length === 0 && !image)
    throw new UsageError([`${file}: no column is left from which to predict ${label.title}`, ...warnings].join("\n"));
  if (horizon !== undefined && !isNumeric(label.profile))
    throw new UsageError(`${file}: --horizon needs a label of numbers, and ${label.title} is not`);
  if (horizon !== undefined || (task.type === "regression" && !image && isOneSeries(features, train.rows)))
    return planOf(draftForecast(file, features, label, train.rows, horizon));

  const used = [...features, label, ...pixels];
  const tested =
    test === undefined ? undefined : await withoutSummaries(() => profileTestFile(test, source, used, table));
  const odd = features.flatMap(({ kind, profile, title }, at) => {
    const missingTexts =
      kind === "number" ? [profile, tested?.columns[at] ?? []].flat().flatMap(missingAmongNumbers) : [];
    return missingTexts.length > 0
      ? { missingTexts, warning: `In ${title}, a cell such as ${describe(missingTexts[0])} counts as missing` }
      : [];
  });
  const plan: TablePlan = {
    table: train.table,
    rows: train.rows,
    label,
    guess,
    task,
    image,
    features,
    missingTexts: [...new Set(odd.flatMap(({ missingTexts }) => missingTexts))].slice(0, MAX_MISSING_TEXTS),
    warnings: {
      inputs: [...warnings, ...atMost(rare), ...atMost(odd.map(({ warning }) => warning))],
      label: [imbalanceOf(task) ?? []].flat(),
    },
  };
  return planOf(draftTable(plan));
}

function chooseFeatures(
  fields: readonly Field[],
  label: Field,
  task: LabelTask,
): { features: Field[]; warnings: string[] } {
  const features: Field[] = [];
  const warnings: string[] = [];
  const constants: string[] = [];
  for (const field of fields) {
    const reason = copiesLabel(field, label, task) ? "looks like a copy of the label" : whyUnusable(field);
    if (field.kind === "constant") constants.push(field.title);
    else if (reason) warnings.push(`Left out ${field.title}: it ${reason}`);
    else features.push(field);
    if (!reason && separatesClasses(field, label, task))
      warnings.push(
        `Kept ${field.title}, but it alone separates the classes. Take it out if the label was made from it`,
      );
  }
  const same = constants.length > 0 ? [`Left out ${formatList(constants, 5)}: the same in every row`] : [];
  return { features, warnings: [...atMost(warnings), ...same] };
}

function atMost(warnings: readonly string[]): string[] {
  const more = warnings.length - MAX_WARNINGS;
  return [...warnings.slice(0, MAX_WARNINGS), ...(more > 0 ? [`And so for ${more} more columns`] : [])];
}

/** Profiles the `used` columns of the test file, which are found in it as training will find them. */
async function profileTestFile(
  file: string,
  source: FileOptions,
  used: readonly Field[],
  { width }: Table,
): Promise<FileProfile> {
  const placement = { columns: used.map(({ column }) => column), width };
  const later = (await optionsForEvalFile(file, source)) as FileOptions;
  return profileFile(file, later, placement.columns, (table) => {
    try {
      return new ColumnFinder(table).resolveSaved(placement, [placement], []);
    } catch (error) {
      if (error instanceof UsageError)
        error.message +=
          "\n--test needs the training file's columns, with the label. Give a file without one to scull predict";
      throw error;
    }
  });
}
