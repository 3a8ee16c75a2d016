// Learns the classes of a `class` input from the labels of the training data, and of any earlier model.

import { UsageError } from "../../files/index.js";
import { type Cell, describe } from "../cells.js";
import { type MissingTest, missingWords, missingWordTest } from "../missing.js";
import type { ClassEncoding, ClassOptions } from "./class.js";
import { type Binding, type Input, type LearningContext, soleColumn } from "./input.js";
import { type Label, LabelIndex, lookOf, type Match, Tally } from "./labels.js";

type Context = LearningContext<ClassOptions, ClassEncoding>;

export const textsOf = (labels?: ClassOptions["positive"]): string[] =>
  [labels ?? []].flat().map((label) => String(label).trim());

/** What the job alone says of the classes, if it gives their number or names the positive one. */
export function classesInJob({ options }: Input<ClassOptions>, context?: Context): ClassEncoding | undefined {
  const common = commonOf(options, context);
  if (options.positive !== undefined) {
    const negatives = options.negative === undefined ? undefined : textsOf(options.negative);
    return { ...common, classes: nameSides(negatives ?? [], textsOf(options.positive)), negatives };
  }
  if (options.classes === undefined) return undefined;
  return { ...common, classes: Array.from({ length: options.classes }, (_, number) => String(number)) };
}

function commonOf(options: ClassOptions, context?: Context): Omit<ClassEncoding, "classes"> {
  const before = context?.earlier?.encoding;
  const classes = before?.classes.filter((_, number) => number !== before.missingClass) ?? [];
  // What the job or the earlier model names as a class is one.
  const named = new Set([...textsOf(options.positive), ...textsOf(options.negative), ...classes]);
  const missing = missingWords(options.missing, context?.format).filter((spelling) => !named.has(spelling));
  return { type: "class", match: options.lookalikes === "separate" ? "text" : "look", missing };
}

/** The spellings that are counted as one label in training. */
const TALLIED: Record<NonNullable<ClassOptions["lookalikes"]> | "unsaid", Match> = {
  separate: "text",
  unsaid: "value",
  merge: "look",
};

export class ClassLearner {
  readonly isMissing: MissingTest;
  readonly #tally: Tally;
  readonly #common: Omit<ClassEncoding, "classes">;
  /** The first spelling of a missing value, which names its class. */
  #missing?: string;

  constructor(
    private readonly binding: Binding<ClassOptions>,
    private readonly context: Context,
  ) {
    this.#tally = new Tally(soleColumn(binding), TALLIED[binding.options.lookalikes ?? "unsaid"]);
    this.#common = commonOf(binding.options, context);
    this.isMissing = missingWordTest(this.#common.missing);
  }

  add(label: Cell): void {
    this.#tally.add(label);
  }

  /** Each label that has occurred only once suggests about one more in as many rows again (Good and Turing). */
  mayGuess(): boolean {
    const { spellings } = this.#tally;
    return spellings.size - spellings.countFrequent(2) <= 100;
  }

  addMissing(spelling: string): void {
    this.#missing ??= spelling || "(missing)";
  }

  /**
   * In order of preference. With an earlier model: its classes and then any new ones, so that each keeps its number;
   * the new ones alone, for a head that is made for them; and its own alone, which makes bad rows of the others.
   */
  candidates(): ClassEncoding[] {
    const labels = this.#labels();
    if (this.binding.options.positive !== undefined) return [this.#sides(labels)];
    const own = this.#encodingOf(labels, this.#missing);
    const before = this.context.earlier?.encoding;
    if (!before || before.negatives) return [own];

    const index = new LabelIndex(
      before.classes.map((name, number) => [name, number]),
      this.#common.match,
    );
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
    const labels = this.#tally.sorted();
    const doubtful = labels.find((label): label is Required<Label> => label.rival !== undefined);
    if (doubtful && !this.binding.options.lookalikes) throw this.#refuseLookalikes(doubtful.text, doubtful.rival);
    return labels.map(({ text }) => text);
  }

  #sides(labels: readonly string[]): ClassEncoding {
    const { positive, negative, lookalikes } = this.binding.options;
    const named = (some: ClassOptions["positive"], number: number): [string, number][] =>
      textsOf(some).map((label) => [label, number]);
    const index = new LabelIndex([...named(positive, 1), ...named(negative, 0)], this.#common.match);
    const exactly = new LabelIndex(named(positive, 1), "value");
    const isSpelled = (label: string): boolean => exactly.classOf(label) === 1;
    // A truth value is only taken for another spelling of one in later files.
    const looks = new Set(textsOf(positive).map(lookOf));
    const isPositive = (label: string): boolean =>
      index.classOf(label) === 1 && (isSpelled(label) || looks.has(lookOf(label)) || !labels.some(isSpelled));
    const positives = labels.filter(isPositive);

    // Y and y are one answer, but A and a may be two letters.
    const letter = positives.find((label) => label.length === 1 && !isSpelled(label));
    const spelled = positives.find(isSpelled);
    if (letter && spelled && !lookalikes) throw this.#refuseLookalikes(spelled, letter);

    const before = this.context.earlier;
    const isSame = before && textsOf(before.options.positive).some(isPositive);
    const known = [...((isSame && before.encoding.negatives) || []), ...textsOf(negative)];
    const others = labels.filter((label) => !isPositive(label));
    return {
      ...this.#common,
      classes: isSame
        ? before.encoding.classes
        : nameSides(others, positives.length > 0 ? positives : textsOf(positive)),
      negatives: [...new Set([...known, ...others])],
      missingClass: this.#missing === undefined ? undefined : 0,
    };
  }

  #refuseLookalikes(first: string, second: string): UsageError {
    const { name, source } = this.binding;
    return new UsageError(
      `${source}: the labels ${describe(first)} and ${describe(second)} may be one class or two; ` +
        `set inputs.${name}.lookalikes to merge or to separate`,
    );
  }
}

/** The names of the negative class and the positive one. Of the spellings of one label, the first serves. */
function nameSides(negatives: readonly string[], positives: readonly string[]): string[] {
  const distinct = (labels: readonly string[]): string[] =>
    [...new Map(labels.toReversed().map((label) => [lookOf(label), label])).values()].toSorted(
      (a, b) => labels.indexOf(a) - labels.indexOf(b),
    );
  const positive = distinct(positives).join(" or ");
  const isOne = new Set(negatives.map(lookOf)).size === 1;
  return [isOne ? negatives[0] : `not ${positive}`, positive];
}
