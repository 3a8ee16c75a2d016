// What a model knows of an input, and how its numbers read as text again.

import { product } from "../../../compute/index.js";
import type { InputSpec } from "../../../gradientmachine/index.js";
import type { InputEncoding, InputOptions } from "./index.js";

export function specOf(options: InputOptions, learned: InputEncoding): InputSpec {
  const sequence = "sequence" in options ? options.sequence : undefined;
  switch (learned.type) {
    case "class": {
      const classes = learned.classes.length;
      if ("multiple" in options && options.multiple)
        return { type: "dense", shape: [classes], dtype: "uint8", divideBy: 1 };
      return { type: "class", classes, sequence };
    }
    case "text":
      return { type: "ids", below: learned.vocabulary.length, end: learned.end };
    case "ids":
      return { type: "ids", below: learned.below, count: "shape" in learned ? product(learned.shape) : undefined };
    case "dense":
      return {
        type: "dense",
        shape: learned.shape,
        dtype: learned.dtype,
        divideBy: "divideBy" in options ? options.divideBy : 1,
        sequence,
      };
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
