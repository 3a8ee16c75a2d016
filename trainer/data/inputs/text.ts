// The `text` input: a sequence of words or characters, numbered by a vocabulary from the training data.

import { z } from "zod";
import { UsageError } from "../../errors.js";
import { CellError, describe, textIn, type Row } from "../cells.js";
import { columnField, placementSchema } from "../columns.js";
import { limits } from "../limits.js";
import { SequenceStore } from "../store.js";
import { roleNames, soleColumn } from "./input.js";
import type { Binding, Encoder, Input, InputType, Learner } from "./input.js";
import { cutter, maxLengthField } from "./length.js";

export const textSchema = z.strictObject({
  type: z.literal("text").describe("Text, as a sequence of ids for an embedding to look up."),
  column: columnField,
  tokens: z
    .enum(["words", "characters"])
    .default("words")
    .describe("Runs of letters and digits, or single characters with spaces and punctuation among them."),
  lowercase: z.boolean().default(true).describe("Whether text is lower-cased first."),
  maxLength: maxLengthField,
  minCount: z.int().positive().default(1).describe("Tokens that are rarer in the training data count as unknown."),
  maxWords: z
    .int()
    .positive()
    .max(limits.vocabulary)
    .optional()
    .describe("Keeps this many of the commonest tokens, besides the unknown one."),
});
type Options = z.output<typeof textSchema>;

export const textEncodingSchema = z.strictObject({
  type: z.literal("text"),
  /** The token of each id. Id 0 stands for all unknown ones. */
  vocabulary: z.array(z.string()).min(2),
  placement: placementSchema.optional(),
});
type Encoding = z.output<typeof textEncodingSchema>;

export const textInput: InputType<Options, Encoding> = {
  learner,
  encoder,
  assume: refuseRandom,
  store: ({ maxLength }) => new SequenceStore(maxLength),
  randomize: (_values, _encoding, _random, input) => refuseRandom(input),
};

/** No text is cut into this token. */
const unknownToken = "<unknown>";

/** A combining mark stays with the character before it. An unbounded run would overflow the matcher's stack. */
const tokenPatterns: Record<Options["tokens"], RegExp> = {
  words: /[\p{L}\p{N}][\p{L}\p{N}\p{M}]{0,999}/gu,
  characters: /.\p{M}{0,999}/gsu,
};

function refuseRandom({ name }: Input<Options>): never {
  throw new UsageError(`inputs.${name}: random data has no text; use \`type: ids\` with \`sequence: true\``);
}

function tokenizer(binding: Binding<Options>): (row: Row) => string[] {
  const { tokens, lowercase } = binding.options;
  const column = soleColumn(binding);
  return (row) => {
    const text = textIn(row[column]);
    if (text === undefined) throw new CellError(column, "text", describe(row[column]));
    return (lowercase ? text.toLowerCase() : text).normalize().match(tokenPatterns[tokens]) ?? [];
  };
}

function learner(binding: Binding<Options>): Learner<Encoding> {
  const { name, options, source, columns } = binding;
  const { tokens, minCount, maxWords } = options;
  const tokenize = tokenizer(binding);
  const { cut } = cutter(binding);
  const counts = new Map<string, number>();
  return {
    observe(row) {
      for (const token of cut(tokenize(row))) counts.set(token, (counts.get(token) ?? 0) + 1);
      if (counts.size <= limits.distinctTokens) return true;
      throw new CellError(columns[0], `at most ${limits.distinctTokens} distinct ${tokens} in the file`, "more");
    },
    finish() {
      const kept = [...counts]
        .filter(([, count]) => count >= minCount)
        .toSorted(([a, countA], [b, countB]) => countB - countA || (a < b ? -1 : 1))
        .slice(0, maxWords)
        .map(([token]) => token);
      if (kept.length === 0) {
        const cause = counts.size > 0 ? `none that occurs ${minCount} times; lower \`minCount\`` : "none";
        throw new UsageError(`${source}: expected ${tokens} in input "${name}", found ${cause}`);
      }
      if (kept.length > limits.vocabulary) {
        const expected = `a vocabulary of at most ${limits.vocabulary} ${tokens} in input "${name}"`;
        throw new UsageError(`${source}: expected ${expected}, found ${kept.length}; set \`minCount\` or \`maxWords\``);
      }
      return { type: "text", vocabulary: [unknownToken, ...kept] };
    },
  };
}

function encoder(binding: Binding<Options>, { vocabulary }: Encoding): Encoder {
  const { name, options } = binding;
  const tokenize = tokenizer(binding);
  const { cut, review } = cutter(binding);
  const idOf = new Map(vocabulary.map((token, id) => [token, id]));
  let [total, unknown] = [0, 0];
  return {
    encode(row, store) {
      const tokens = cut(tokenize(row));
      const ids = store.add(Math.max(1, tokens.length));
      for (let at = 0; at < tokens.length; at++) ids[at] = idOf.get(tokens[at]) ?? 0;
      for (const id of ids) if (id === 0) unknown++;
      total += ids.length;
    },
    review(role) {
      const size = `${name}: a vocabulary of ${vocabulary.length - 1} ${options.tokens}, and one id for all others`;
      const share = `${unknown} of ${total} ${options.tokens} (${((100 * unknown) / total).toFixed(1)}%) are unknown`;
      return [
        ...(role === "train" ? [size] : []),
        ...(role === "test" || unknown > 0 ? [`${name} in the ${roleNames[role]}: ${share}`] : []),
        ...review(role),
      ];
    },
  };
}
