// Looks at a data file, and settles what a job for it reads, predicts and leaves out.

import { range } from "../../compute/index.js";
import { checkRereadable, ColumnFinder, describe, optionsForLater, type Table } from "../../data/index.js";
import { UsageError } from "../../files/index.js";
import type { Override } from "../../job/index.js";
import { type Field, fieldsOf, objectionTo } from "./fields.js";
import { guessLabel, imbalanceOf, type Task, taskOf } from "./label.js";
import { copiesLabel, partsClasses } from "./leaks.js";
import { type Picture, pictureIn } from "./picture.js";
import { type Source, sourceOf, tableOf } from "./source.js";
import { gapsAmongNumbers } from "./spellings.js";
import { summaryRowsIn } from "./summary-rows.js";
import { type Survey, survey } from "./survey.js";

export interface DraftRequest {
  readonly file: string;
  /** A column's name or number. */
  readonly label?: string;
  readonly test?: string;
  /** Keys of the job that the user has set. */
  readonly overrides?: readonly Override[];
}

export interface Plan {
  readonly source: Source;
  readonly table: Table;
  readonly rows: number;
  readonly label: Field;
  /** How the label was chosen, unless the user named it. */
  readonly guess?: string;
  readonly task: Task;
  readonly picture?: Picture;
  /** The other columns that the model reads. */
  readonly features: readonly Field[];
  /** The odd cells in the features that are numbers, which count as missing. */
  readonly gaps: readonly string[];
  /** By the part of the job that they are about. */
  readonly warnings: Readonly<Record<"data" | "inputs" | "label", readonly string[]>>;
}

/** Of the warnings about single columns, so that a wide table cannot bury the job. */
const MOST_WARNINGS = 20;

/** As many as an input's `missing` takes. */
const MOST_GAPS = 1000;

export async function planJob({ file, label: named, test, overrides = [] }: DraftRequest): Promise<Plan> {
  if (test !== undefined) checkRereadable([test]);
  let source = await sourceOf(file, named, overrides);
  const { table, warnings: rare } = await tableOf(file, source, named);
  const given = named === undefined ? undefined : new ColumnFinder(table).find(named);
  const skipped: string[] = [];
  /** Surveys again if there are rows to leave out, unless the user has said which. */
  async function withoutSummaries(read: () => Promise<Survey>, rounds = 2): Promise<Survey> {
    const whole = await read();
    const isSaid = source.format === "libsvm" || overrides.some(({ path }) => path.join(".") === "data.skip");
    const summaries = isSaid ? [] : summaryRowsIn(whole);
    if (summaries.length === 0) return whole;
    source = { ...source, skip: [...(source.skip ?? []), ...summaries.map(({ pattern }) => pattern)] };
    skipped.push(...summaries.map(({ warning }) => warning));
    return rounds > 1 ? withoutSummaries(read, rounds - 1) : read();
  }

  const all = range(table.width);
  const { columns } = new ColumnFinder(table).place(all);
  const train = await withoutSummaries(() => survey(file, source, columns, () => all));
  const fields = fieldsOf(train, source.format === "libsvm");
  if (fields.length < 2)
    throw new UsageError(`${file}: expected a label and at least one more column, found one column`);

  const { field: label, why: guess } =
    given === undefined ? guessLabel(file, fields) : { field: fields[given] ?? fields[0], why: undefined };
  const picture = pictureIn(fields.filter((field) => field !== label));
  const lookalikes = overrides.findLast(({ path }) => path.join(".") === "inputs.label.lookalikes")?.value;
  const task = taskOf(file, label, picture !== undefined, lookalikes);
  const pixels = new Set(picture?.fields);
  const others = fields.filter((field) => field !== label && !pixels.has(field));
  const { features, warnings } = chooseFeatures(others, label, task);
  if (features.length === 0 && !picture)
    throw new UsageError([`${file}: no column is left from which to predict ${label.title}`, ...warnings].join("\n"));

  const used = [...features, label, ...pixels];
  const tested = test === undefined ? undefined : await withoutSummaries(() => surveyTest(test, source, used, table));
  const odd = features.flatMap(({ kind, census, title }, at) => {
    const gaps = kind === "number" ? [census, tested?.columns[at] ?? []].flat().flatMap(gapsAmongNumbers) : [];
    return gaps.length > 0
      ? { gaps, warning: `In ${title}, a cell such as ${describe(gaps[0])} counts as missing` }
      : [];
  });
  return {
    source,
    table: train.table,
    rows: train.rows,
    label,
    guess,
    task,
    picture,
    features,
    gaps: [...new Set(odd.flatMap(({ gaps }) => gaps))].slice(0, MOST_GAPS),
    warnings: {
      data: skipped.slice(0, MOST_WARNINGS),
      inputs: [...warnings, ...atMost(rare), ...atMost(odd.map(({ warning }) => warning))],
      label: [imbalanceOf(task) ?? []].flat(),
    },
  };
}

function chooseFeatures(fields: readonly Field[], label: Field, task: Task): { features: Field[]; warnings: string[] } {
  const features: Field[] = [];
  const warnings: string[] = [];
  const constants: string[] = [];
  for (const field of fields) {
    const objection = copiesLabel(field, label, task) ? "looks like a copy of the label" : objectionTo(field);
    if (field.kind === "constant") constants.push(field.title);
    else if (objection) warnings.push(`Left out ${field.title}: it ${objection}`);
    else features.push(field);
    if (!objection && partsClasses(field, label, task))
      warnings.push(`Kept ${field.title}, but it alone parts the classes. Take it out if the label was made from it`);
  }
  const more = constants.length > 5 ? ` and ${constants.length - 5} more` : "";
  const same =
    constants.length > 0 ? [`Left out ${constants.slice(0, 5).join(", ")}${more}: the same in every row`] : [];
  return { features, warnings: [...atMost(warnings), ...same] };
}

function atMost(warnings: readonly string[]): string[] {
  const more = warnings.length - MOST_WARNINGS;
  return [...warnings.slice(0, MOST_WARNINGS), ...(more > 0 ? [`And so for ${more} more columns`] : [])];
}

/** Finds the columns as training will. */
async function surveyTest(file: string, source: Source, used: readonly Field[], { width }: Table): Promise<Survey> {
  const placement = { columns: used.map(({ column }) => column), width };
  const later = (await optionsForLater(file, source)) as Source;
  return survey(file, later, placement.columns, (table) => {
    try {
      return new ColumnFinder(table).recall(placement, [placement], []);
    } catch (error) {
      if (error instanceof UsageError)
        error.message +=
          "\n--test needs the training file's columns, with the label. Give a file without one to scull predict";
      throw error;
    }
  });
}
