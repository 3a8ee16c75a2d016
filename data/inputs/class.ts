// The `class` input: a label for each row, a label for each token, or a set of labels for each row.

import { z } from "zod";
import { UsageError } from "../../files/index.js";
import { type Cell, CellError, describe, mapItems, type Row, textIn } from "../cells.js";
import { columnField, placementSchema } from "../columns.js";
import { limits } from "../limits.js";
import { missingField, type MissingTest, missingWordTest } from "../missing.js";
import { FixedStore, SequenceStore } from "../store.js";
import { classesInJob, ClassLearner, textsOf } from "./class-learner.js";
import { knowing, randomNeeds, roleNames, soleColumn } from "./input.js";
import type { Binding, Encoder, InputType, Learner, LearningContext } from "./input.js";
import { findLookalikes, LabelIndex, matchSchema, Tally } from "./labels.js";
import { type Cutter, cutter, maxLengthField, maxLengthNeedsSequence, requireMaxLength } from "./length.js";
import { listReader, SEPARATOR_AFTER_WORD, separatorField } from "./lists.js";

const labelSchema = z.union([z.string().min(1), z.number(), z.boolean()]);
const labelsSchema = z.union([labelSchema, z.array(labelSchema).min(1)]);

export const classSchema = z
  .strictObject({
    type: z.literal("class").describe("A label: one of a fixed set of values."),
    column: columnField,
    classes: z
      .int()
      .min(2)
      .max(limits.classes)
      .optional()
      .describe("The labels are the numbers 0 to `classes` − 1. By default they are the training data's values."),
    positive: labelsSchema
      .optional()
      .describe("The value or values of the positive class. The training data's other values are negative."),
    negative: labelsSchema.optional().describe("With `positive`: negative values that the training data may lack."),
    lookalikes: z
      .enum(["merge", "separate"])
      .optional()
      .describe("Whether labels such as 01 and 1, or Yes and yes, are one class or two where training has both."),
    missing: missingField,
    sequence: z.boolean().optional().describe("Each row is a list with a label for each token."),
    maxLength: maxLengthField,
    multiple: z
      .boolean()
      .optional()
      .describe("Each row has any number of labels, and becomes a 0 or 1 for each class."),
    separator: separatorField,
  })
  .refine(({ classes = 2, positive }) => positive === undefined || classes === 2, {
    path: ["classes"],
    message: "an input with `positive` has two classes",
  })
  .refine(({ positive, negative }) => positive !== undefined || negative === undefined, {
    path: ["negative"],
    message: "`negative` needs `positive`",
  })
  .refine(({ multiple, sequence, positive }) => !multiple || (!sequence && positive === undefined), {
    path: ["multiple"],
    message: "`multiple` excludes `sequence` and `positive`",
  })
  .refine(({ multiple, sequence, separator }) => multiple || sequence || separator === undefined, {
    path: ["separator"],
    message: "`separator` needs `sequence: true` or `multiple: true`",
  })
  .check(maxLengthNeedsSequence);
export type ClassOptions = z.output<typeof classSchema>;

export const classEncodingSchema = z.strictObject({
  type: z.literal("class"),
  /** The name of each class. With `positive`, the negative class comes first. */
  classes: z.array(z.string()).min(2),
  /** With `positive`, the labels that are negative. If no one has listed them, all that are not positive are. */
  negatives: z.array(z.string()).optional(),
  match: matchSchema,
  missing: z.array(z.string()),
  /** The class of a missing value. A label has none. */
  missingClass: z.int().min(0).optional(),
  placement: placementSchema.optional(),
});
export type ClassEncoding = z.output<typeof classEncodingSchema>;

export const classInput: InputType<ClassOptions, ClassEncoding> = {
  learner,
  encoder,
  assume(input) {
    requireMaxLength(input);
    const encoding = classesInJob(input);
    if (!encoding) throw randomNeeds(input.name, "the number of `classes`");
    return encoding;
  },
  store({ sequence, maxLength, multiple }, { classes }) {
    if (sequence) return new SequenceStore(maxLength);
    return multiple ? new FixedStore(Uint8Array, classes.length) : new FixedStore(Uint32Array, 1);
  },
  randomize(values, { classes }, random, { options }) {
    const choices = options.multiple ? 2 : classes.length;
    for (let index = 0; index < values.length; index++) values[index] = random.below(choices);
  },
  spec: ({ sequence, multiple }, { classes }) =>
    multiple
      ? { type: "dense", shape: [classes.length], dtype: "uint8", divideBy: 1 }
      : { type: "class", classes: classes.length, names: classes, sequence },
  spelling: (_options, { classes }) => ({ names: classes, separator: " " }),
};

function learner(
  binding: Binding<ClassOptions>,
  context: LearningContext<ClassOptions, ClassEncoding>,
): Learner<ClassEncoding> {
  const { options } = binding;
  if (options.classes && options.positive === undefined) return knowing(classesInJob(binding, context)!);

  const column = soleColumn(binding);
  const classes = new ClassLearner(binding, context);
  const { isMissing } = classes;
  const labelsIn = labelReader(binding, isMissing, cutter(binding));
  return {
    observe(row) {
      const cell = row[column];
      if (labelsIn) mapItems(labelsIn(row), (label) => classes.add(label));
      else if (!isMissing(cell)) classes.add(cell);
      else if (context.isLabel) throw missingLabel(cell, column);
      else classes.addMissing(Number.isNaN(cell) ? "" : (textIn(cell) ?? ""));
      return true;
    },
    mayGuess: () => classes.mayGuess(),
    finish: () => classes.candidates()[0],
    alternatives: () => classes.candidates().slice(1),
  };
}

function missingLabel(cell: Cell, column: number): CellError {
  if (typeof cell !== "string" || cell.trim() === "") return new CellError(column, "a label", describe(cell));
  const advice = "skip such rows with data.maxBadRows or, if this is a class, leave it out of the input's `missing`";
  return new CellError(column, "a label", `${describe(cell)}, which means that it is missing`, advice);
}

/** The class of each label that an input knows. */
export function labelIndexOf({ positive }: ClassOptions, encoding: ClassEncoding): LabelIndex {
  const { classes, negatives = [], match } = encoding;
  const numbered = (labels: readonly string[], number: number): [string, number][] =>
    labels.map((label) => [label, number]);
  const known =
    positive === undefined
      ? classes.map((label, number): [string, number] => [label, number])
      : [...numbered(negatives, 0), ...numbered(textsOf(positive), 1)];
  return new LabelIndex(known, match);
}

function encoder(binding: Binding<ClassOptions>, encoding: ClassEncoding): Encoder {
  const { name, options, source } = binding;
  const { classes, negatives, missingClass } = encoding;
  const column = soleColumn(binding);
  const hasSides = options.positive !== undefined;
  const index = labelIndexOf(options, encoding);
  const isMissing = missingWordTest(encoding.missing);
  const tally = new Tally(column, encoding.match === "text" ? "text" : "value");
  /** The class of each of the tally's spellings. */
  const numbers: number[] = [];
  const classOf = (label: string): number | undefined =>
    index.classOf(label) ?? (hasSides && !negatives ? 0 : undefined);
  const lengths = cutter(binding);
  const labelsIn = labelReader(binding, isMissing, lengths);

  function refuse(found: string): CellError {
    if (hasSides) {
      const expected = `a positive label (${list(textsOf(options.positive).map(describe))}) or a negative one`;
      const advice = "name it in the input's `positive` or `negative`";
      return new CellError(column, `${expected} (${list(negatives!.map(describe))})`, found, advice);
    }
    if (!options.classes)
      return new CellError(column, `a class of the training data (${list(classes.map(describe))})`, found);
    const advice = "for other labels, leave out `classes`";
    return new CellError(column, `a class number from 0 to ${classes.length - 1}`, found, advice);
  }

  function numberOf(cell: Cell): number {
    if (!labelsIn && isMissing(cell)) {
      if (missingClass === undefined) throw missingLabel(cell, column);
      return missingClass;
    }
    const spelling = tally.add(cell);
    const number = numbers[spelling] ?? classOf(textIn(cell)!);
    if (number === undefined) throw refuse(describe(textIn(cell)));
    return (numbers[spelling] = number);
  }

  return {
    encode(row, store) {
      if (!labelsIn) return store.push([numberOf(row[column])]);
      const found = mapItems(labelsIn(row), numberOf);
      if (!options.multiple) return store.push(found);
      const flags = store.add();
      for (const number of found) flags[number] = 1;
    },
    review(role) {
      const labels = tally.sorted();
      const side = (text: string): string => (hasSides ? (classOf(text) ? " (positive)" : " (negative)") : "");
      const counts = list(labels.map(({ text, count }) => `${describe(text)} × ${count}${side(text)}`));
      if (role === "train" && new Set([numbers, missingClass ?? []].flat()).size < 2) {
        const rule = hasSides ? `; positive is ${list(textsOf(options.positive).map(describe))}` : "";
        const found = counts ? `only ${counts}` : "none";
        throw new UsageError(`${source}: expected two classes or more in input "${name}", found ${found}${rule}`);
      }
      const alike = role === "train" && !hasSides && !options.lookalikes ? findLookalikes(classes) : [];
      const pairs = list(alike.map((pair) => pair.map(describe).join(" and ")));
      return [
        ...(hasSides || options.multiple ? [`${name} in the ${roleNames[role]}: ${counts || "no labels"}`] : []),
        ...(pairs ? [`${name}: these are separate classes, unless you give it \`lookalikes: merge\`: ${pairs}`] : []),
        ...lengths.review(role),
      ];
    },
  };
}

/** The labels of a row, each as a cell, for an input that may have several. */
function labelReader(
  binding: Binding<ClassOptions>,
  isMissing: MissingTest,
  { cut }: Cutter,
): ((row: Row) => readonly Cell[]) | undefined {
  const { sequence, multiple, separator } = binding.options;
  if (!sequence && !multiple) return undefined;
  const column = soleColumn(binding);
  const itemsOf = listReader({ separator, otherSeparator: multiple ? /[,;|]/ : SEPARATOR_AFTER_WORD });
  const listed = (cell: Cell): readonly Cell[] => (isMissing(cell) ? [] : itemsOf(cell, column));
  if (multiple) return (row) => listed(row[column]);
  return (row) => {
    const labels = listed(row[column]);
    if (labels.length === 0) throw new CellError(column, "one label or more", describe(row[column]));
    return cut(labels);
  };
}

function list(items: readonly string[], most = 20): string {
  return items.slice(0, most).join(", ") + (items.length > most ? ` and ${items.length - most} more` : "");
}
