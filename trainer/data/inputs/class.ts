// The `class` input: one label a row, encoded as the number of its class.

import { z } from "zod";
import { UsageError } from "../../errors.js";
import { CellError, describe, textIn, type Row } from "../cells.js";
import { columnField, placementSchema } from "../columns.js";
import { foldName } from "../formats/format.js";
import { limits } from "../limits.js";
import { parseNumber } from "../numerals.js";
import { FixedStore } from "../store.js";
import { roleNames, soleColumn } from "./input.js";
import type { Binding, Encoder, Input, InputType, Learner } from "./input.js";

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
  })
  .refine(({ classes = 2, positive }) => positive === undefined || classes === 2, {
    path: ["classes"],
    message: "an input with `positive` has two classes",
  });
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
  store: () => new FixedStore(Uint32Array, 1),
  randomize(values, { classes }, random) {
    for (let row = 0; row < values.length; row++) values[row] = random.below(classes.length);
  },
};

function assume({ name, options }: Input<Options>): Encoding {
  const positives = positivesOf(options);
  if (positives) return { type: "class", classes: nameSides([], positives) };
  if (!options.classes) throw new UsageError(`inputs.${name}: random data needs the number of \`classes\``);
  return { type: "class", classes: Array.from({ length: options.classes }, (_, number) => String(number)) };
}

function learner(binding: Binding<Options>): Learner<Encoding> {
  const { options } = binding;
  const positives = positivesOf(options);
  if (options.classes && !positives) return { observe: () => false, finish: () => assume(binding) };

  const tally = new Tally(binding);
  return {
    observe(row) {
      tally.add(row);
      return true;
    },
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
  const tally = new Tally(binding);

  function refuse(found: string): CellError {
    if (!options.classes) {
      return new CellError(columns[0], `a class of the training data (${list(classes.map(describe))})`, found);
    }
    const advice = "for other labels, leave out `classes`";
    return new CellError(columns[0], `a class number from 0 to ${classes.length - 1}`, found, advice);
  }

  return {
    encode(row, store) {
      const { key, text } = tally.add(row);
      const number = classOf(key);
      if (number === undefined) throw refuse(describe(text));
      store.add()[0] = number;
    },
    review(role) {
      const labels = tally.sorted();
      const side = (key: string): string => (isPositive ? (isPositive(key) ? " (positive)" : " (negative)") : "");
      const counts = list(labels.map(({ key, text, count }) => `${describe(text)} × ${count}${side(key)}`));
      if (role === "train" && new Set(labels.map(({ key }) => classOf(key))).size < 2) {
        const rule = positives ? `; positive is ${list(positives.map(describe))}` : "";
        throw new UsageError(`${source}: expected two classes or more in input "${name}", found only ${counts}${rule}`);
      }
      if (positives) return [`${name} in the ${roleNames[role]}: ${counts}`];
      const alike = role === "train" ? findLookalikes(classes) : [];
      return alike.length > 0 ? [`${name}: these look alike, but are separate classes: ${list(alike)}`] : [];
    },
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

/** Spellings of one value share a key: "+1", "1" and "1.0"; "TRUE" and "true"; composed and decomposed accents. */
function keyOf(label: string): string {
  if (/^[+-]?\d+$/.test(label)) return String(BigInt(label));
  if (/^(?:true|false)$/i.test(label)) return label.toLowerCase();
  const number = parseNumber(label);
  return Number.isFinite(number) ? String(number) : label.normalize();
}

/** Pairs of labels that differ only in letter case, width, invisible characters or a final full stop. */
function findLookalikes(labels: readonly string[]): string[] {
  const seen = new Map<string, string>();
  return labels.flatMap((label) => {
    const look = foldName(label).replace(/[\s\p{C}]|\.$/gu, "");
    const twin = seen.get(look);
    seen.set(look, label);
    return twin === undefined ? [] : `${describe(twin)} and ${describe(label)}`;
  });
}

function list(items: readonly string[], most = 20): string {
  return items.slice(0, most).join(", ") + (items.length > most ? ` and ${items.length - most} more` : "");
}

interface Label {
  key: string;
  /** The first spelling met. */
  text: string;
  count: number;
}

/** Counts the labels in a column. */
class Tally {
  readonly #column: number;
  readonly #byText = new Map<string, Label>();
  readonly #byKey = new Map<string, Label>();

  constructor(binding: Binding<Options>) {
    this.#column = soleColumn(binding);
  }

  add(row: Row): Label {
    const cell = row[this.#column];
    const text = textIn(cell);
    if (!text) throw new CellError(this.#column, "a label", describe(cell));
    const label = this.#byText.get(text) ?? this.#register(text);
    label.count++;
    return label;
  }

  /** In order of value if all are numbers, and otherwise of text, whatever the locale. */
  sorted(): Label[] {
    const labels = [...this.#byKey.values()].toSorted((a, b) => (a.key < b.key ? -1 : 1));
    const numeric = labels.every(({ key }) => Number.isFinite(parseNumber(key)));
    return numeric ? labels.toSorted((a, b) => Number(a.key) - Number(b.key)) : labels;
  }

  #register(text: string): Label {
    if (this.#byText.size === limits.classes) {
      throw new CellError(this.#column, `at most ${limits.classes} distinct labels`, "more");
    }
    const key = keyOf(text);
    const label = this.#byKey.get(key) ?? { key, text, count: 0 };
    this.#byKey.set(key, label);
    this.#byText.set(text, label);
    return label;
  }
}
