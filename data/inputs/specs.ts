// What a model knows of an input, and how its numbers read as text again.

import type { InputSpec } from "../../gradientmachine/index.js";
import { type InputEncoding, type InputOptions, typeOf } from "./index.js";
import type { Spelling } from "./input.js";

export type { Spelling };

export function specOf(options: InputOptions, learned: InputEncoding): InputSpec {
  return typeOf(learned).spec(options, learned);
}

/** Undefined for an input whose numbers stand for nothing else. */
export function spellingOf(options: InputOptions, learned: InputEncoding): Spelling | undefined {
  return typeOf(learned).spelling?.(options, learned);
}
