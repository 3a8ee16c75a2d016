// The `text` input: a sequence of words or characters, numbered by a vocabulary from the training data.

import { z } from "zod";
import { UsageError } from "../../files/index.js";
import { formatPercent } from "../../util/index.js";
import { type Cell, CellError, describe, mapItems, type Row, textIn } from "../cells/cell.js";
import { columnField, savedColumnsSchema } from "../cells/columns.js";
import { parseLiteral } from "../cells/literals.js";
import { isAbsent, missingField, missingWords, missingWordTest } from "../cells/missing.js";
import { TextCounts } from "../cells/text-counts.js";
import { tokenKindSchema, tokenNouns, tokenPatterns, tokenRuleSchema } from "../cells/tokens.js";
import { limits } from "../limits.js";
import { SequenceStore } from "../store.js";
import { prefitted, refuseRandomText, roleNames, soleColumn } from "./input.js";
import type { Binding, Encoder, FitterContext, InputFitter, InputType } from "./input.js";
import { createTruncator, keepField, maxLengthField, type Truncator } from "./sequences.js";

export const textSchema = z.strictObject({
  type: z.literal("text").describe("Text, as a sequence of ids for an embedding to look up."),
  column: columnField,
  tokens: tokenKindSchema
    .default("words")
    .describe("Words and emoji, all that stands between spaces, or single characters. A list is not cut."),
  lowercase: z.boolean().default(true).describe("Whether text is lower-cased first."),
  end: z.boolean().optional().describe("Adds an end token to every text that `maxLength` does not cut short."),
  maxLength: maxLengthField,
  keep: keepField,
  minCount: z.int().positive().default(1).describe("Tokens that are rarer in the training data count as unknown."),
  maxWords: z
    .int()
    .positive()
    .max(limits.vocabulary)
    .optional()
    .describe("Keeps this many of the commonest tokens, besides the unknown one."),
  missing: missingField,
});
type Options = z.output<typeof textSchema>;

export const textEncodingSchema = z.strictObject({
  type: z.literal("text"),
  /** The token of each id. Id 0 stands for all unknown ones. */
  vocabulary: z.array(z.string()).min(2),
  /** The id of the end token, which is the last. */
  end: z.int().positive().optional(),
  rule: tokenRuleSchema,
  /** The cells that stand for an empty text. */
  missing: z.array(z.string()),
  /** Whether a cell that writes a list of quoted tokens, as JSON or Python does, is that list. */
  readsLiterals: z.boolean(),
  placement: savedColumnsSchema.optional(),
});
type Encoding = z.output<typeof textEncodingSchema>;
type Context = FitterContext<Options, Encoding>;
type TokenFormat = Pick<Encoding, "rule" | "missing" | "readsLiterals">;

export const textInput: InputType<Options, Encoding> = {
  createFitter,
  createEncoder,
  encodingFromOptions: refuseRandomText,
  createStore: ({ maxLength }) => new SequenceStore(maxLength),
  spec: (_options, { vocabulary, end }) => ({ type: "ids", below: vocabulary.length, end, isRanked: true }),
  tokenNames: ({ tokens }, { vocabulary }) => ({ names: vocabulary, separator: tokens === "characters" ? "" : " " }),
};

/** Display names of the special ids. The same text in a row is an ordinary token. */
const UNKNOWN_TOKEN = "<unknown>";
const END_TOKEN = "<end>";

/** A row's tokens as they are kept. `ends` says whether the end token follows them. */
function tokenizer(
  binding: Binding<Options>,
  { rule, missing, readsLiterals }: TokenFormat,
  { truncate }: Pick<Truncator, "truncate">,
): (row: Row) => { tokens: readonly string[]; ends: boolean } {
  const { lowercase, keep, end = false } = binding.options;
  const column = soleColumn(binding);
  const isMissing = missingWordTest(missing);
  function clean(cell: Cell, text = isAbsent(cell) ? "" : textIn(cell)): string {
    if (text === undefined) throw new CellError(column, "text", describe(cell));
    return (lowercase ? text.toLowerCase() : text).normalize();
  }
  function listOrText(cell: Cell): Cell {
    if (isMissing(cell)) return "";
    const isList = readsLiterals && typeof cell === "string" && /^\s*\[\s*['"\]]/.test(cell);
    return (isList && parseLiteral(cell)) || cell;
  }
  return (row) => {
    const cell = listOrText(row[column]);
    const all: string[] = Array.isArray(cell)
      ? mapItems(cell as Cell[], (item) => (typeof item === "string" ? clean(item, item) : clean(item)))
      : (clean(cell).match(tokenPatterns[rule]) ?? []);
    const kept = truncate(end ? [...all, END_TOKEN] : all);
    const ends = end && (keep === "last" || kept.length > all.length);
    return { tokens: ends ? kept.slice(0, -1) : kept, ends };
  };
}

/** The options that decide what a vocabulary holds. */
const VOCABULARY_OPTIONS = ["tokens", "lowercase", "end", "minCount", "maxWords"] as const;

function createFitter(binding: Binding<Options>, { format, pretrained }: Context): InputFitter<Encoding> {
  const { name, options, source, columns } = binding;
  const missing = missingWords(options.missing, format);
  if (pretrained && VOCABULARY_OPTIONS.every((key) => options[key] === pretrained.options[key]))
    return prefitted({ ...pretrained.encoding, ...(options.missing && { missing }) });
  const notation = { rule: options.tokens, missing, readsLiterals: options.tokens !== "characters" };
  const { minCount, maxWords } = options;
  const tokens = tokenNouns[options.tokens];
  const tokenize = tokenizer(binding, notation, createTruncator(binding));
  const counts = new TextCounts(limits.distinctTokens + 1);
  return {
    observe(row) {
      counts.addAll(tokenize(row).tokens);
      if (counts.size <= limits.distinctTokens) return true;
      throw new CellError(columns[0], `at most ${limits.distinctTokens} distinct ${tokens} in the file`, "more");
    },
    finish() {
      const size = Math.min(counts.countFrequent(minCount), maxWords ?? Infinity);
      if (size === 0) {
        const cause = counts.size > 0 ? `none that occurs ${minCount} times; lower \`minCount\`` : "none";
        throw new UsageError(`${source}: expected ${tokens} in input "${name}", found ${cause}`);
      }
      if (size > limits.vocabulary) {
        const expected = `a vocabulary of at most ${limits.vocabulary} ${tokens} in input "${name}"`;
        throw new UsageError(`${source}: expected ${expected}, found ${size}; set \`minCount\` or \`maxWords\``);
      }
      const kept = [...counts.entries(minCount)]
        .sort(([a, countA], [b, countB]) => countB - countA || (a < b ? -1 : 1))
        .slice(0, size)
        .map(([token]) => token);
      const vocabulary = [UNKNOWN_TOKEN, ...kept];
      if (!options.end) return { type: "text", vocabulary, ...notation };
      return { type: "text", vocabulary: [...vocabulary, END_TOKEN], end: vocabulary.length, ...notation };
    },
  };
}

function createEncoder(binding: Binding<Options>, encoding: Encoding): Encoder {
  const { name, options } = binding;
  const { vocabulary, end } = encoding;
  const lengths = createTruncator(binding);
  const tokenize = tokenizer(binding, encoding, lengths);
  const tokenizeWhole = tokenizer(binding, encoding, { truncate: (tokens) => tokens });
  const idOf = new Map(vocabulary.slice(1, end).map((token, at) => [token, at + 1]));
  const unit = tokenNouns[options.tokens];
  let total = 0;
  let unknown = 0;
  return {
    encode(row, store) {
      const { tokens, ends } = tokenize(row);
      const ids = store.add(Math.max(1, tokens.length + Number(ends)));
      for (let at = 0; at < tokens.length; at++) ids[at] = idOf.get(tokens[at]) ?? 0;
      if (ends) ids[tokens.length] = end!;
      const unknownBefore = unknown;
      for (const id of ids) if (id === 0) unknown++;
      total += ids.length;
      return tokens.length > 0 && unknown > unknownBefore;
    },
    cutTokens(row) {
      const { tokens, ends } = tokenizeWhole(row);
      return lengths.cut([...tokens.map((token) => idOf.get(token)), ...(ends ? [end] : [])]).flatMap((id) => id ?? []);
    },
    report(role) {
      const size = `${name}: a vocabulary of ${idOf.size} ${unit}, and one id for all others`;
      const share = `${unknown} of ${total} ${unit} (${formatPercent(unknown / total)}) are unknown`;
      return [
        ...(role === "train" ? [size] : []),
        ...(role === "test" || role === "validation" || unknown > 0
          ? [`${name} in the ${roleNames[role]}: ${share}`]
          : []),
        ...lengths.report(role),
      ];
    },
  };
}
