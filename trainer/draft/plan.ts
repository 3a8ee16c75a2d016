// Looks at a data file, and settles what a job for it reads, predicts and leaves out.

import { range } from "../../compute/index.js";
import { UsageError } from "../../files/index.js";
import { describe } from "../data/cells.js";
import { ColumnFinder } from "../data/columns.js";
import type { Table } from "../data/formats/format.js";
import { checkRereadable } from "../data/paths.js";
import { FEW_ROWS, type Field, fieldsOf, objectionTo, refusedIn } from "./fields.js";
import { guessLabel, imbalanceOf, type Task, taskOf } from "./label.js";
import { copiesLabel, partsClasses } from "./leaks.js";
import { type Picture, pictureIn } from "./picture.js";
import { type Source, sourceOf, tableOf } from "./source.js";
import { type Census, type Flaw, MOST_BAD, type Survey, survey } from "./survey.js";

export interface DraftRequest {
  readonly file: string;
  /** A column's name or number. */
  readonly label?: string;
  readonly test?: string;
}

export interface Plan {
  readonly source: Source;
  readonly table: Table;
  readonly rows: number;
  readonly isWhole: boolean;
  readonly label: Field;
  /** How the label was chosen, unless the user named it. */
  readonly guess?: string;
  readonly task: Task;
  readonly picture?: Picture;
  /** The other columns that the model reads. */
  readonly features: readonly Field[];
  /** At most this many of the rows that were read are bad. */
  readonly badRows: number;
  /** By the part of the job that they are about. */
  readonly warnings: Readonly<Record<"data" | "inputs" | "label", readonly string[]>>;
}

/** Of the warnings about single columns, so that a wide table cannot bury the job. */
const MOST_WARNINGS = 20;

export async function planJob({ file, label: named, test }: DraftRequest): Promise<Plan> {
  if (test !== undefined) checkRereadable([test]);
  const source = await sourceOf(file, named);
  const { table, warnings: rare } = await tableOf(file, source, named);
  const given = named === undefined ? undefined : new ColumnFinder(table).find(named);
  const all = range(table.width);
  const train = await survey(file, source, new ColumnFinder(table).place(all).columns, () => all);
  const fields = fieldsOf(train, source.format === "libsvm");
  if (fields.length < 2)
    throw new UsageError(`${file}: expected a label and at least one more column, found one column`);

  const { field: label, why: guess } =
    given === undefined ? guessLabel(file, fields) : { field: fields[given] ?? fields[0], why: undefined };
  const picture = pictureIn(fields.filter((field) => field !== label));
  const pixels = new Set(picture?.fields);
  const others = fields.filter((field) => field !== label && !pixels.has(field));
  const { features, warnings } = chooseFeatures(others, label, taskOf(file, label, picture !== undefined));
  if (features.length === 0 && !picture)
    throw new UsageError([`${file}: no column is left from which to predict ${label.title}`, ...warnings].join("\n"));

  const used = [label, ...features, ...pixels];
  const tested = test === undefined ? undefined : await surveyTest(test, source, used, table.width);
  const task = taskOf(file, label, picture !== undefined, tested?.columns[0]);
  const files = [{ ...train, columns: used.map(({ census }) => census) }, ...(tested ? [tested] : [])];
  const faults = files.flatMap((read) => badRowsIn(read, used, pixels, task));
  return {
    source,
    table: train.table,
    rows: train.rows,
    isWhole: train.isWhole,
    label,
    guess,
    task,
    picture,
    features,
    badRows: faults.reduce((sum, { count }) => sum + count, 0),
    warnings: {
      data: [...files.flatMap(unreadIn), ...files.flatMap(totalIn), ...atMost(faults.map(({ warning }) => warning))],
      inputs: [...warnings, ...atMost(rare)],
      label: [imbalanceOf(task) ?? []].flat(),
    },
  };
}

function chooseFeatures(fields: readonly Field[], label: Field, task: Task): { features: Field[]; warnings: string[] } {
  const [features, warnings, constants]: [Field[], string[], string[]] = [[], [], []];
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

/** Finds the columns as training will. The label is the first of those `used`. */
function surveyTest(file: string, source: Source, used: readonly Field[], width: number): Promise<Survey> {
  const placement = { columns: used.map(({ column }) => column), width };
  return survey(file, source, placement.columns, (table) => {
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

function unreadIn({ table, rows, isWhole }: Survey): string[] {
  if (isWhole) return [];
  return [
    `Only the first ${rows} rows of ${table.source} were read. If later ones hold another class or a bad cell, training will say so`,
  ];
}

/** A spreadsheet's last row may hold the sums of its columns, and would pass for a row with vast numbers. */
function totalIn({ table, columns, isWhole, rows }: Survey): string[] {
  const filled = columns.filter(({ last }) => last !== undefined);
  const sums = filled.filter((census) => census.endsInSum);
  if (!isWhole || rows < FEW_ROWS || 2 * sums.length <= filled.length) return [];
  return [`The last row of ${table.source} looks like a total of the others. If it is one, delete it`];
}

/** `read` has a census for each of the fields `used`, of which the first is the label. */
function badRowsIn(
  read: Survey,
  used: readonly Field[],
  pixels: ReadonlySet<Field>,
  task: Task,
): { count: number; warning: string }[] {
  const flaws = [
    { why: "with broken cells", flaw: read.broken },
    ...labelFlawsIn(read.columns[0], task),
    ...used.slice(1).map((field, at) => ({
      why: `with a bad cell in ${field.title}`,
      flaw: refusedIn(read.columns[at + 1], pixels.has(field) ? "number" : field.kind),
    })),
  ];
  return flaws.flatMap(({ why, flaw }) => {
    if (!flaw?.count) return [];
    const rows = `${flaw.count === 1 ? "1 row" : `${flaw.count} rows`} ${why}, such as ${flaw.first}`;
    if (flaw.count > MOST_BAD * (read.rows + read.broken.count))
      throw new UsageError(`${read.table.source}: too many of its ${read.rows} rows are bad: ${rows}`);
    return { count: flaw.count, warning: `Training will skip ${rows}` };
  });
}

function labelFlawsIn(census: Census, task: Task): { why: string; flaw: Pick<Flaw, "count" | "first"> }[] {
  if (task.type === "regression")
    return [census.missing, census.unlike].map((flaw) => ({ why: "with no number for a label", flaw }));
  const unknown = census.values?.filter((value) => !task.knows(value)) ?? [];
  const count = unknown.reduce((sum, value) => sum + value.count, 0);
  return [
    { why: "with no label", flaw: census.blank },
    { why: "with a class that only the test file has", flaw: { count, first: describe(unknown.at(0)?.text) } },
  ];
}
