// The `class` input: a label for each row, a label for each token, or a set of labels for each row.

import { z } from "zod";
import { UsageError } from "../../../files/index.js";
import { CellError, describe, itemsIn, mapItems, type Cell, type Row } from "../cells.js";
import { columnField, placementSchema } from "../columns.js";
import { limits } from "../limits.js";
import { FixedStore, SequenceStore } from "../store.js";
import { randomNeeds, roleNames, soleColumn } from "./input.js";
import type { Binding, Encoder, Input, InputType, Learner } from "./input.js";
import { findLookalikes, keyOf, Tally } from "./labels.js";
import { cutter, maxLengthField, maxLengthNeedsSequence, requireMaxLength, type Cutter } from "./length.js";

const labelSchema = z.union([z.string().min(1), z.number(), z.boolean()]);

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
    positive: z
      .union([labelSchema, z.array(labelSchema).min(1)])
      .optional()
      .describe("The value or values of the positive class. Every other value is negative."),
    sequence: z.boolean().optional().describe("Each row is a list with a label for each token."),
    maxLength: maxLengthField,
    multiple: z
      .boolean()
      .optional()
      .describe("Each row has any number of labels, and becomes a 0 or 1 for each class."),
    separator: z
      .string()
      .min(1)
      .optional()
      .describe("What stands between the labels in a cell of text. By default white space."),
  })
  .refine(({ classes = 2, positive }) => positive === undefined || classes === 2, {
    path: ["classes"],
    message: "an input with `positive` has two classes",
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
type Options = z.output<typeof classSchema>;

export const classEncodingSchema = z.strictObject({
  type: z.literal("class"),
  /** The name of each class. With `positive`, the negative class comes first. */
  classes: z.array(z.string()).min(2),
  placement: placementSchema.optional(),
});
type Encoding = z.output<typeof classEncodingSchema>;

export const classInput: InputType<Options, Encoding> = {
  learner,
  encoder,
  assume,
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

function assume(input: Input<Options>): Encoding {
  const { name, options } = input;
  requireMaxLength(input);
  const positives = positivesOf(options);
  if (positives) return { type: "class", classes: nameSides([], positives) };
  if (!options.classes) throw randomNeeds(name, "the number of `classes`");
  return numbered(options.classes);
}

function numbered(classes: number): Encoding {
  return { type: "class", classes: Array.from({ length: classes }, (_, number) => String(number)) };
}

function learner(binding: Binding<Options>): Learner<Encoding> {
  const { options } = binding;
  const { classes } = options;
  const positives = positivesOf(options);
  if (classes && !positives) return { observe: () => false, finish: () => numbered(classes) };

  const tally = new Tally(soleColumn(binding));
  const add = (cell: Cell): unknown => tally.add(cell);
  const labelsIn = labelReader(binding, cutter(binding));
  return {
    observe(row) {
      if (labelsIn) mapItems(labelsIn(row), add);
      else add(row[binding.columns[0]]);
      return true;
    },
    // The first rows mostly show every class.
    mayGuess: () => true,
    finish() {
      const labels = tally.sorted().map(({ text }) => text);
      if (!positives) return { type: "class", classes: labels };
      const isPositive = matcher(positives);
      const found = labels.filter((label) => isPositive(keyOf(label)));
      const others = labels.filter((label) => !isPositive(keyOf(label)));
      return { type: "class", classes: nameSides(others, found.length > 0 ? found : positives) };
    },
  };
}

function encoder(binding: Binding<Options>, { classes }: Encoding): Encoder {
  const { name, options, source, columns } = binding;
  const positives = positivesOf(options);
  const isPositive = positives && matcher(positives);
  const numbers = new Map(classes.map((label, number) => [keyOf(label), number]));
  const classOf = (key: string): number | undefined => (isPositive ? Number(isPositive(key)) : numbers.get(key));
  const tally = new Tally(soleColumn(binding));
  const lengths = cutter(binding);
  const labelsIn = labelReader(binding, lengths);

  function refuse(found: string): CellError {
    if (!options.classes) {
      return new CellError(columns[0], `a class of the training data (${list(classes.map(describe))})`, found);
    }
    const advice = "for other labels, leave out `classes`";
    return new CellError(columns[0], `a class number from 0 to ${classes.length - 1}`, found, advice);
  }

  function numberOf(cell: Cell): number {
    const { key, text } = tally.add(cell);
    const number = classOf(key);
    if (number === undefined) throw refuse(describe(text));
    return number;
  }

  return {
    encode(row, store) {
      if (!labelsIn) return store.push([numberOf(row[columns[0]])]);
      const found = mapItems(labelsIn(row), numberOf);
      if (!options.multiple) return store.push(found);
      const flags = store.add();
      for (const number of found) flags[number] = 1;
    },
    review(role) {
      const labels = tally.sorted();
      const side = (key: string): string => (isPositive ? (isPositive(key) ? " (positive)" : " (negative)") : "");
      const counts = list(labels.map(({ key, text, count }) => `${describe(text)} × ${count}${side(key)}`));
      if (role === "train" && new Set(labels.map(({ key }) => classOf(key))).size < 2) {
        const rule = positives ? `; positive is ${list(positives.map(describe))}` : "";
        const found = counts ? `only ${counts}` : "none";
        throw new UsageError(`${source}: expected two classes or more in input "${name}", found ${found}${rule}`);
      }
      const alike = role === "train" && !positives ? findLookalikes(classes) : [];
      return [
        ...(positives || options.multiple ? [`${name} in the ${roleNames[role]}: ${counts || "no labels"}`] : []),
        ...(alike.length > 0 ? [`${name}: these look alike, but are separate classes: ${list(alike)}`] : []),
        ...lengths.review(role),
      ];
    },
  };
}

/** The labels of a row, each as a cell, for an input that may have several. */
function labelReader(binding: Binding<Options>, { cut }: Cutter): ((row: Row) => readonly Cell[]) | undefined {
  const { sequence, multiple, separator } = binding.options;
  if (!sequence && !multiple) return undefined;
  const column = soleColumn(binding);
  // A comma may stand alone in a sequence, as the tag of a comma.
  const otherSeparator = multiple ? /[,;|]/ : /[\p{L}\p{N}][,;|]/u;

  function split(text: string): readonly Cell[] {
    const refuse = (advice: string): CellError =>
      new CellError(
        column,
        `labels with ${separator ? JSON.stringify(separator) : "spaces"} between them`,
        describe(text),
        advice,
      );
    if (/^\[(?:['"].*|[\d\s,]*)\]$/s.test(text)) throw refuse("write them without brackets and quotes");
    if (separator) return text.split(separator).filter((label) => label.trim() !== "");
    if (otherSeparator.test(text)) throw refuse("say what stands between labels with `separator`");
    return itemsIn(text);
  }
  const listed = (cell: Cell): readonly Cell[] =>
    typeof cell === "string" ? split(cell.trim()) : cell === null ? [] : itemsIn(cell);

  if (multiple) return (row) => listed(row[column]);
  return (row) => {
    const labels = listed(row[column]);
    if (labels.length === 0) throw new CellError(column, "one label or more", describe(row[column]));
    return cut(labels);
  };
}

function positivesOf({ positive }: Options): string[] | undefined {
  return positive === undefined ? undefined : [positive].flat().map((label) => String(label).trim());
}

function matcher(labels: readonly string[]): (key: string) => boolean {
  const keys = new Set(labels.map(keyOf));
  return (key) => keys.has(key);
}

function nameSides(negatives: readonly string[], positives: readonly string[]): string[] {
  const positive = positives.join(" or ");
  return [negatives.length === 1 ? negatives[0] : `not ${positive}`, positive];
}

function list(items: readonly string[], most = 20): string {
  return items.slice(0, most).join(", ") + (items.length > most ? ` and ${items.length - most} more` : "");
}
