// What a model knows of an input, and how its numbers read as text again.

import { product } from "../../../compute/index.js";
import type { InputSpec } from "../../../gradientmachine/index.js";
import type { InputEncoding, InputOptions } from "./index.js";

export function specOf(options: InputOptions, learned: InputEncoding): InputSpec {
  switch (learned.type) {
    case "class":
      return { type: "class", classes: learned.classes.length };
    case "text":
      return { type: "ids", below: learned.vocabulary.length };
    case "ids":
      return { type: "ids", below: learned.below, count: "shape" in learned ? product(learned.shape) : undefined };
    case "dense":
      return { ...learned, divideBy: options.type === "dense" ? options.divideBy : 1 };
  }
}

export interface Spelling {
  /** The text of each class or token, by its number. */
  readonly names: readonly string[];
  /** What goes between the tokens of a sequence. */
  readonly separator: string;
}

/** Undefined for an input whose numbers stand for nothing else. */
export function spellingOf(options: InputOptions, learned: InputEncoding): Spelling | undefined {
  if (learned.type === "class") return { names: learned.classes, separator: " " };
  if (learned.type !== "text") return undefined;
  return {
    names: learned.vocabulary,
    separator: options.type === "text" && options.tokens === "characters" ? "" : " ",
  };
}
