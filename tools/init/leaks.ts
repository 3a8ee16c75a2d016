// Finds columns that give the label away. A model that reads one scores well, and is useless where the label is unknown.

import { range } from "../../compute/index.js";
import { FEW_ROWS, type Field } from "./fields.js";
import type { LabelTask } from "./label.js";
import { maxFrequency, correlation, ranksOf } from "./statistics.js";

/** Whether `field` is the label again, recoded or rescaled, in all but a stray row. */
export function copiesLabel(field: Field, label: Field, task: LabelTask): boolean {
  if (field.kind !== "number" && field.kind !== "category") return false;
  const rows = range(label.texts.length).filter((row) => label.texts[row] !== "");
  if (rows.length < FEW_ROWS) return false;
  if (task.type === "regression" && field.kind === "number") {
    const known = rows.filter((row) => !Number.isNaN(field.numbers[row] + label.numbers[row]));
    const [own, labels] = [field, label].map(({ numbers }) => ranksOf(known.map((row) => numbers[row])));
    return known.length > rows.length / 2 && Math.abs(correlation(own, labels)) > 0.9999;
  }

  const groups = new Map<string, string[]>();
  for (const row of rows) {
    if (!groups.has(field.texts[row])) groups.set(field.texts[row], []);
    groups.get(field.texts[row])!.push(label.texts[row]);
  }
  // A column with far more values than the label may well determine it, as a city does its country, and be no copy.
  const classes = new Set(rows.map((row) => label.texts[row])).size;
  if (groups.size > Math.min(2 * classes, rows.length / 2)) return false;
  const mistakes = (labels: readonly string[]): number => labels.length - maxFrequency(labels);
  const left = [...groups.values()].reduce((sum, labels) => sum + mistakes(labels), 0);
  const baseline = mistakes([...groups.values()].flat());
  return baseline >= 3 && left <= 0.01 * baseline;
}

/** Whether thresholds in a column of numbers separate all the classes. That may be how the label was made, or an easy task. */
export function separatesClasses(field: Field, label: Field, task: LabelTask): boolean {
  if (field.kind !== "number" || task.type !== "classes" || label.texts.length < FEW_ROWS) return false;
  const spans = new Map<string, { min: number; max: number; rows: number }>();
  for (const [row, number] of field.numbers.entries()) {
    if (label.texts[row] === "") continue;
    if (Number.isNaN(number)) return false;
    const { min, max, rows } = spans.get(label.texts[row]) ?? { min: number, max: number, rows: 0 };
    spans.set(label.texts[row], { min: Math.min(min, number), max: Math.max(max, number), rows: rows + 1 });
  }
  const sorted = [...spans.values()].sort((a, b) => a.min - b.min);
  return sorted.length > 1 && sorted.every(({ min, rows }, at) => rows >= 3 && (at === 0 || min > sorted[at - 1].max));
}
