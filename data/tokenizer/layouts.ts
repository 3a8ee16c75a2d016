// Makes one sequence, of at most `maxLength` tokens, from a text, a pair of texts, or a prompt and its completion.

import { countSpecialTokens, fillTemplate } from "./templates.js";
import type { Tokenizer } from "./tokenizer.js";

export interface Layout {
  readonly ids: number[];
  readonly types: number[];
  readonly isCut: boolean;
}

/** The lengths that two texts keep of `room`, by transformers' `longest_first`: the longer is cut until they are level. */
function longestFirst(first: number, second: number, room: number): [number, number] {
  if (first + second <= room) return [first, second];
  const shorter = Math.min(first, second, Math.floor(room / 2));
  return first > second ? [room - shorter, shorter] : [shorter, room - shorter];
}

const truncate = (ids: readonly number[], length: number, keep: Tokenizer["keep"]): number[] =>
  keep === "first" ? ids.slice(0, length) : ids.slice(Math.max(0, ids.length - length));

export function layOutText(tokenizer: Tokenizer, text: string, maxLength: number): Layout {
  const { templates, keep } = tokenizer;
  const room = maxLength - countSpecialTokens(templates.single);
  const ids = tokenizer.encode(text, keep === "first" ? room + 1 : Infinity);
  return { ...fillTemplate(templates.single, [truncate(ids, room, keep)]), isCut: ids.length > room };
}

export function layOutPair(tokenizer: Tokenizer, texts: readonly string[], maxLength: number): Layout {
  const { templates, keep } = tokenizer;
  const room = maxLength - countSpecialTokens(templates.pair);
  const both = texts.map((text) => tokenizer.encode(text));
  const kept = longestFirst(both[0].length, both[1].length, room).map((length, i) => truncate(both[i], length, keep));
  return { ...fillTemplate(templates.pair, kept), isCut: both[0].length + both[1].length > room };
}

/**
 * The two are tokenized apart, so that the prompt has the ids that it will have in generation. It loses its start, and
 * the completion its end, so the tokens on both sides of their boundary stay. A completion that is cut has no `end`.
 */
export function layOutCompletion(
  tokenizer: Tokenizer,
  prompt: string | undefined,
  completion: string,
  end: number,
  maxLength: number,
): Layout {
  const { single } = tokenizer.templates;
  // With no prompt, the completion stands in the place of the template's text.
  const template =
    prompt === undefined
      ? single.slice(
          0,
          single.findIndex((part) => "text" in part),
        )
      : single;
  const room = maxLength - countSpecialTokens(template);
  const before = tokenizer.encode(prompt ?? "");
  const after = [...tokenizer.encode(completion), end];
  const [promptLength, completionLength] = longestFirst(before.length, after.length, room);
  const context = fillTemplate(template, [truncate(before, promptLength, "last")]).ids;
  const ids = [...context, ...after.slice(0, completionLength)];
  // Nothing predicts the first token, so it is never scored.
  const types = ids.map((_, at) => Number(at >= Math.max(1, context.length)));
  return { ids, types, isCut: before.length + after.length > room };
}
