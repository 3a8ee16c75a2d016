// The `class` input: a label for each row, a label for each token, or a set of labels for each row.

import { z } from "zod";
import { UsageError } from "../../files/index.js";
import { NO_ID } from "../../gradientmachine/index.js";
import { formatList } from "../../util/index.js";
import { type Cell, CellError, describe, mapItems, textIn } from "../cells/cell.js";
import { columnField, savedColumnsSchema } from "../cells/columns.js";
import { missingField, missingWordTest } from "../cells/missing.js";
import { limits } from "../limits.js";
import { FixedStore, SequenceStore } from "../store.js";
import { classesInJob, ClassFitter, numbered, textsOf } from "./class-fitter.js";
import { MissingOptionError, optionalField, prefitted, roleNames, soleColumn } from "./input.js";
import type { Binding, Encoder, InputType } from "./input.js";
import { findLookalikes, LabelCounts, LabelIndex, labelReader, matchSchema, missingLabel } from "./labels.js";
import {
  createTruncator,
  keepField,
  keepNeedsSequence,
  maxLengthField,
  maxLengthNeedsSequence,
  requireMaxLength,
  separatorField,
} from "./sequences.js";

const labelSchema = z.union([z.string().min(1), z.number(), z.boolean()]);
const labelsSchema = z.union([labelSchema, z.array(labelSchema).min(1)]);
const namesSchema = z
  .array(labelSchema)
  .min(2)
  .max(limits.classes)
  .refine((labels): boolean => new Set(textsOf(labels)).size === labels.length, "expected each label only once");

export const classSchema = z
  .strictObject({
    type: z.literal("class").describe("A label: one of a fixed set of values."),
    column: columnField,
    classes: z
      .union([z.int().min(2).max(limits.classes), namesSchema])
      .optional()
      .describe(
        "The labels in order, or their count if they are the numbers from 0. By default they are the training data's values.",
      ),
    positive: labelsSchema
      .optional()
      .describe("The value or values of the positive class. The training data's other values are negative."),
    negative: labelsSchema.optional().describe("With `positive`: negative values that the training data may lack."),
    lookalikes: z
      .enum(["merge", "separate"])
      .optional()
      .describe("Whether labels such as 01 and 1, or Yes and yes, are one class or two where training has both."),
    missing: missingField,
    optional: optionalField,
    sequence: z.boolean().optional().describe("Each row is a list with a label for each token."),
    maxLength: maxLengthField,
    keep: keepField,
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
  .refine(({ optional, multiple, sequence }) => !optional || !(multiple || sequence), {
    path: ["optional"],
    message: "`optional` excludes `sequence` and `multiple`",
  })
  .check(keepNeedsSequence, maxLengthNeedsSequence);
export type ClassOptions = z.output<typeof classSchema>;

export const classEncodingSchema = z.strictObject({
  type: z.literal("class"),
  /** The name of each class. With `positive`, the negative class comes first. */
  classes: z.array(z.string()).min(2),
  /** With `positive`, the labels that are negative. Without this list, all that are not positive are. */
  negatives: z.array(z.string()).optional(),
  match: matchSchema,
  missing: z.array(z.string()),
  /** The class of a missing value. Absent for a cost's label. */
  missingClass: z.int().min(0).optional(),
  placement: savedColumnsSchema.optional(),
});
export type ClassEncoding = z.output<typeof classEncodingSchema>;

export const classInput: InputType<ClassOptions, ClassEncoding> = {
  createFitter(binding, context) {
    const { classes, positive } = binding.options;
    return classes && positive === undefined
      ? prefitted(classesInJob(binding, context)!)
      : new ClassFitter(binding, context);
  },
  createEncoder,
  encodingFromOptions(input) {
    requireMaxLength(input);
    const encoding = classesInJob(input);
    if (!encoding) throw new MissingOptionError(input.name, "the number of `classes`");
    return encoding;
  },
  createStore({ sequence, maxLength, multiple }, { classes }) {
    if (sequence) return new SequenceStore(maxLength);
    return multiple ? new FixedStore(Uint8Array, classes.length) : new FixedStore(Uint32Array, 1);
  },
  randomize(values, { classes }, random, { options }) {
    const choices = options.multiple ? 2 : classes.length;
    for (let index = 0; index < values.length; index++) values[index] = random.below(choices);
  },
  spec: ({ sequence, multiple, optional }, { classes }) =>
    multiple
      ? { type: "dense", shape: [classes.length], dtype: "uint8", divideBy: 1 }
      : { type: "class", classes: classes.length, names: classes, sequence, optional },
  tokenNames: (_options, { classes }) => ({ names: classes, separator: " " }),
};

/** The class of each label that an input knows. */
export function labelIndexOf({ positive }: ClassOptions, encoding: ClassEncoding): LabelIndex {
  const { classes, negatives = [], match } = encoding;
  if (positive === undefined) return new LabelIndex(numbered(classes), match);
  return new LabelIndex([...numbered(negatives, 0), ...numbered(textsOf(positive), 1)], match);
}

function createEncoder(binding: Binding<ClassOptions>, encoding: ClassEncoding): Encoder {
  const { name, options, source } = binding;
  const { classes, negatives, missingClass } = encoding;
  const column = soleColumn(binding);
  const isBinary = options.positive !== undefined;
  const index = labelIndexOf(options, encoding);
  const isMissing = missingWordTest(encoding.missing);
  const labelCounts = new LabelCounts(column, encoding.match === "text" ? "text" : "value");
  /** The class of each of the counted spellings. */
  const numbers: number[] = [];
  const classOf = (label: string): number | undefined =>
    index.classOf(label) ?? (isBinary && !negatives ? 0 : undefined);
  const lengths = createTruncator(binding);
  const labelsIn = labelReader(binding, isMissing, lengths);
  const cutLabelsIn = labelReader(binding, isMissing, { truncate: lengths.cut });

  function refuse(found: string): CellError {
    if (isBinary) {
      const expected = `a positive label (${listLabels(textsOf(options.positive))}) or a negative one`;
      const advice = "name it in the input's `positive` or `negative`";
      return new CellError(column, `${expected} (${listLabels(negatives!)})`, found, advice);
    }
    if (!options.classes) return new CellError(column, `a class of the training data (${listLabels(classes)})`, found);
    if (Array.isArray(options.classes))
      return new CellError(column, `one of the input's \`classes\` (${listLabels(classes)})`, found);
    const advice = "for other labels, leave out `classes`";
    return new CellError(column, `a class number from 0 to ${classes.length - 1}`, found, advice);
  }

  function numberOf(cell: Cell): number {
    if (!labelsIn && isMissing(cell)) {
      if (options.optional) return NO_ID;
      if (missingClass === undefined) throw missingLabel(cell, column);
      return missingClass;
    }
    const spelling = labelCounts.add(cell);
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
    cutTokens: cutLabelsIn && ((row) => cutLabelsIn(row).flatMap((cell) => classOf(textIn(cell) ?? "") ?? [])),
    report(role) {
      const labels = labelCounts.sorted();
      const side = (text: string): string => (isBinary ? (classOf(text) ? " (positive)" : " (negative)") : "");
      const counts = formatList(labels.map(({ text, count }) => `${describe(text)} × ${count}${side(text)}`));
      if (role === "train" && new Set([numbers, missingClass ?? []].flat()).size < 2) {
        const rule = isBinary ? `; positive is ${listLabels(textsOf(options.positive))}` : "";
        const found = counts ? `only ${counts}` : "none";
        throw new UsageError(`${source}: expected two classes or more in input "${name}", found ${found}${rule}`);
      }
      const alike = role === "train" && !isBinary && !options.lookalikes ? findLookalikes(classes) : [];
      const pairs = formatList(alike.map((pair) => pair.map(describe).join(" and ")));
      return [
        ...(isBinary || options.multiple ? [`${name} in the ${roleNames[role]}: ${counts || "no labels"}`] : []),
        ...(pairs ? [`${name}: these are separate classes, unless you give it \`lookalikes: merge\`: ${pairs}`] : []),
        ...lengths.report(role),
      ];
    },
  };
}

const listLabels = (labels: readonly string[]): string => formatList(labels.map(describe));
