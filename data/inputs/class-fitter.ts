// Fits the classes of a `class` input to the labels of the training data, and of any earlier model.

import { UsageError } from "../../files/index.js";
import { describe, mapItems, type Row, textIn } from "../cells/cell.js";
import { type MissingTest, missingWords, missingWordTest } from "../cells/missing.js";
import type { ClassEncoding, ClassOptions } from "./class.js";
import { type Binding, type FitterContext, type Input, type InputFitter, soleColumn } from "./input.js";
import { foldLabel, LabelCounts, LabelIndex, labelReader, missingLabel } from "./labels.js";
import type { Label, LabelReader } from "./labels.js";
import { createTruncator } from "./sequences.js";

type ClassContext = FitterContext<ClassOptions, ClassEncoding>;

export const textsOf = (labels?: ClassOptions["positive"]): string[] =>
  [labels ?? []].flat().map((label) => String(label).trim());

/** Pairs each label with the class `number`, or by default with its index. */
export const numbered = (labels: readonly string[], number?: number): [string, number][] =>
  labels.map((label, index) => [label, number ?? index]);

/** What the job alone says of the classes, if it lists them, gives their number or names the positive one. */
export function classesInJob({ options }: Input<ClassOptions>, context?: ClassContext): ClassEncoding | undefined {
  const common = commonOf(options, context);
  if (options.positive !== undefined) {
    const negatives = options.negative === undefined ? undefined : textsOf(options.negative);
    return { ...common, classes: binaryClassNames(negatives ?? [], textsOf(options.positive)), negatives };
  }
  if (options.classes === undefined) return undefined;
  if (Array.isArray(options.classes)) return { ...common, classes: listedClasses(options) };
  return { ...common, classes: Array.from({ length: options.classes }, (_, number) => String(number)) };
}

const listedClasses = ({ classes }: ClassOptions): string[] => (Array.isArray(classes) ? textsOf(classes) : []);

function commonOf(options: ClassOptions, context?: ClassContext): Omit<ClassEncoding, "classes"> {
  const before = context?.pretrained?.encoding;
  const classes = before?.classes.filter((_, number) => number !== before.missingClass) ?? [];
  // A class that the job or the earlier model names never counts as missing.
  const named = new Set([
    ...textsOf(options.positive),
    ...textsOf(options.negative),
    ...listedClasses(options),
    ...classes,
  ]);
  const missing = missingWords(options.missing, context?.format).filter((spelling) => !named.has(spelling));
  return { type: "class", match: options.lookalikes === "separate" ? "text" : "look", missing };
}

/** By `lookalikes`, the spellings that are counted as one label in training. */
const MATCHES = { separate: "text", merge: "look", unset: "value" } as const;

export class ClassFitter implements InputFitter<ClassEncoding> {
  readonly #column: number;
  readonly #labelCounts: LabelCounts;
  readonly #common: Omit<ClassEncoding, "classes">;
  readonly #isMissing: MissingTest;
  readonly #labelsIn?: LabelReader;
  /** The first spelling of a missing value, which names its class. */
  #missing?: string;

  constructor(
    private readonly binding: Binding<ClassOptions>,
    private readonly context: ClassContext,
  ) {
    this.#column = soleColumn(binding);
    this.#labelCounts = new LabelCounts(this.#column, MATCHES[binding.options.lookalikes ?? "unset"]);
    this.#common = commonOf(binding.options, context);
    this.#isMissing = missingWordTest(this.#common.missing);
    this.#labelsIn = labelReader(binding, this.#isMissing, createTruncator(binding));
  }

  observe(row: Row): boolean {
    const cell = row[this.#column];
    if (this.#labelsIn) mapItems(this.#labelsIn(row), (label) => this.#labelCounts.add(label));
    else if (!this.#isMissing(cell)) this.#labelCounts.add(cell);
    else if (this.binding.options.optional) return true;
    else if (this.context.isLabel) throw missingLabel(cell, this.#column);
    else this.#missing ??= (!Number.isNaN(cell) && textIn(cell)) || "(missing)";
    return true;
  }

  /** Each label that has occurred only once suggests about one more in as many rows again (Good and Turing). */
  canSpeculate(): boolean {
    const { spellings } = this.#labelCounts;
    return spellings.size - spellings.countFrequent(2) <= 100;
  }

  finish(): ClassEncoding {
    return this.#candidates()[0];
  }

  alternatives(): ClassEncoding[] {
    return this.#candidates().slice(1);
  }

  /**
   * The encodings in order of preference. With an earlier model: its classes and then any new ones, which keeps
   * their numbers; the new ones alone, for a new head; and its own alone, which makes bad rows of the others.
   */
  #candidates(): ClassEncoding[] {
    const labels = this.#labels();
    if (this.binding.options.positive !== undefined) return [this.#binaryEncoding(labels)];
    const own = this.#encodingOf(labels, this.#missing);
    const before = this.context.pretrained?.encoding;
    if (!before || before.negatives) return [own];

    const index = new LabelIndex(numbered(before.classes), this.#common.match);
    const added = labels.filter((label) => index.classOf(label) === undefined);
    const kept = { ...this.#common, classes: before.classes, missingClass: before.missingClass };
    const all = this.#encodingOf([...before.classes, ...added], before.missingClass === undefined && this.#missing);
    return [{ ...all, missingClass: before.missingClass ?? all.missingClass }, own, kept];
  }

  #encodingOf(labels: readonly string[], missing?: string | false): ClassEncoding {
    if (!missing) return { ...this.#common, classes: [...labels] };
    return { ...this.#common, classes: [...labels, missing], missingClass: labels.length };
  }

  #labels(): string[] {
    const labels = this.#labelCounts.sorted();
    const doubtful = labels.find((label): label is Required<Label> => label.ambiguous !== undefined);
    if (doubtful && !this.binding.options.lookalikes) throw this.#refuseLookalikes(doubtful.text, doubtful.ambiguous);
    return labels.map(({ text }) => text);
  }

  #binaryEncoding(labels: readonly string[]): ClassEncoding {
    const { positive, negative, lookalikes } = this.binding.options;
    const named = numbered(textsOf(positive), 1);
    const index = new LabelIndex([...named, ...numbered(textsOf(negative), 0)], this.#common.match);
    const exactly = new LabelIndex(named, "value");
    const isSpelled = (label: string): boolean => exactly.classOf(label) === 1;
    // Booleans such as "yes" and "1" match each other only outside training.
    const folded = new Set(textsOf(positive).map(foldLabel));
    const isPositive = (label: string): boolean =>
      index.classOf(label) === 1 && (isSpelled(label) || folded.has(foldLabel(label)) || !labels.some(isSpelled));
    const positives = labels.filter(isPositive);

    // Y and y are one answer, but A and a may be two letters.
    const letter = positives.find((label) => label.length === 1 && !isSpelled(label));
    const spelled = positives.find(isSpelled);
    if (letter && spelled && !lookalikes) throw this.#refuseLookalikes(spelled, letter);

    const before = this.context.pretrained;
    const isSame = before && textsOf(before.options.positive).some(isPositive);
    const known = [...((isSame && before.encoding.negatives) || []), ...textsOf(negative)];
    const others = labels.filter((label) => !isPositive(label));
    const classes = isSame
      ? before.encoding.classes
      : binaryClassNames(others, positives.length > 0 ? positives : textsOf(positive));
    const missingClass = this.#missing === undefined ? undefined : 0;
    return { ...this.#common, classes, negatives: [...new Set([...known, ...others])], missingClass };
  }

  #refuseLookalikes(first: string, second: string): UsageError {
    const { name, source } = this.binding;
    return new UsageError(
      `${source}: the labels ${describe(first)} and ${describe(second)} may be one class or two; ` +
        `set inputs.${name}.lookalikes to merge or to separate`,
    );
  }
}

/** The names of the negative class and the positive one. A label with several spellings takes its first. */
function binaryClassNames(negatives: readonly string[], positives: readonly string[]): string[] {
  const folded = positives.map(foldLabel);
  const positive = positives.filter((_, at) => folded.indexOf(folded[at]) === at).join(" or ");
  const isOne = new Set(negatives.map(foldLabel)).size === 1;
  return [isOne ? negatives[0] : `not ${positive}`, positive];
}
