// The `ids` input: whole numbers or keys that pick rows of an embedding, either as many in every row or a sequence.

import { z } from "zod";
import { product, range } from "../../compute/index.js";
import { UsageError } from "../../files/index.js";
import { type Cell, CellError, describe, mapItems, numberIn, type Row, SparseCell } from "../cells.js";
import { columnExcludesColumns, columnField, columnsField, placementSchema } from "../columns.js";
import { limits } from "../limits.js";
import { missingField } from "../missing.js";
import { FixedStore, SequenceStore } from "../store.js";
import { randomNeeds, soleColumn } from "./input.js";
import type { Binding, Encoder, Input, InputType, Learner, LearningContext } from "./input.js";
import { keySpaceField } from "./key-spaces.js";
import { keyEncoder, keyingOf, keyingSchema, keyShapeOf } from "./keys.js";
import { cutter, maxLengthField, maxLengthNeedsSequence, requireMaxLength } from "./length.js";
import { listReader, SEPARATOR_AFTER_WORD, separatorField, separatorNeedsSequence } from "./lists.js";
import { learnShape, type NumberCheck, type NumberReader, numberReader, shapeSchema } from "./numbers.js";

const belowSchema = z.int().positive().max(limits.ids);

export const idsSchema = z
  .strictObject({
    type: z.literal("ids").describe("Whole numbers from 0, for an embedding to look up."),
    column: columnField,
    columns: columnsField,
    shape: shapeSchema.optional().describe("The shape of one row's ids. By default that of the data."),
    sequence: z.boolean().optional().describe("Each row is a list of ids, of any length from 1."),
    maxLength: maxLengthField,
    separator: separatorField,
    below: belowSchema.optional().describe("Every id, in any file, must be less than this."),
    keys: z
      .boolean()
      .optional()
      .describe(
        "Ids may be any 64-bit number or text. By default, they may if an embedding with a `capacity` reads them.",
      ),
    sharedKeys: z.boolean().optional().describe("An id is the same key in every column."),
    keySpace: keySpaceField,
    missing: missingField,
    lookalikes: z
      .enum(["merge", "separate"])
      .optional()
      .describe("Whether the keys 1.1 and 1.10 are one or two where training has both."),
  })
  .check(columnExcludesColumns)
  .refine(({ sequence, columns }) => !sequence || columns === undefined, {
    path: ["columns"],
    message: "a sequence lies in one `column`",
  })
  .refine(({ sequence, shape }) => !sequence || shape === undefined, {
    path: ["shape"],
    message: "a sequence has no fixed shape; limit its length with `maxLength`",
  })
  .refine(({ sharedKeys, keySpace }) => sharedKeys === undefined || keySpace === undefined, {
    path: ["keySpace"],
    message: "give `sharedKeys` or `keySpace`, not both",
  })
  .check(maxLengthNeedsSequence, separatorNeedsSequence);
type Options = z.output<typeof idsSchema>;

const encodingFields = {
  type: z.literal("ids"),
  /** The job's `below`, or else one more than the largest training id, which does not limit later files. */
  below: belowSchema,
  keys: keyingSchema.optional(),
  placement: placementSchema.optional(),
};
export const idsEncodingSchema = z.discriminatedUnion("sequence", [
  z.strictObject({ ...encodingFields, sequence: z.literal(false).optional(), shape: shapeSchema }),
  z.strictObject({ ...encodingFields, sequence: z.literal(true) }),
]);
type Encoding = z.output<typeof idsEncodingSchema>;
type Context = LearningContext<Options, Encoding>;

export const idsInput: InputType<Options, Encoding> = {
  learner: (binding, context) =>
    (binding.options.keys ? keyLearner : binding.options.sequence ? sequenceLearner : fixedLearner)(binding, context),
  encoder,
  assume,
  store: ({ maxLength }, encoding) =>
    encoding.sequence
      ? new SequenceStore(maxLength, Uint32Array, wordsIn(encoding))
      : new FixedStore(Uint32Array, wordsIn(encoding) * product(encoding.shape)),
  randomize(values, encoding, random, input) {
    const { below } = assume(input);
    for (let index = 0; index < values.length; index += wordsIn(encoding)) values[index] = random.below(below);
  },
  spec: (_options, encoding) => ({
    type: "ids",
    below: encoding.below,
    count: encoding.sequence ? undefined : product(encoding.shape),
    keyColumns: encoding.keys && (encoding.placement?.columns.map(String) ?? ["ids"]),
  }),
};

const wordsIn = ({ keys }: Encoding): number => (keys ? 2 : 1);

function assume({ name, options }: Input<Options>): Encoding {
  const { sequence, shape, below } = options;
  const spaces = range(options.sharedKeys || !shape || options.columns === undefined ? 1 : product(shape));
  const keys = options.keys ? { ...keyingOf(options), spaces } : undefined;
  if (below === undefined) throw randomNeeds(name, "`below`, the number of different ids");
  requireMaxLength({ name, options });
  if (sequence) return { type: "ids", sequence, below, keys };
  if (shape) return { type: "ids", shape, below, keys };
  throw randomNeeds(name, "a `shape`");
}

/** Keys have no range to learn. */
function keyLearner({ name, options, columns }: Binding<Options>, context: Context): Learner<Encoding> {
  if (options.below) throw new UsageError(`inputs.${name}.below: the keys of a hash table have no bound`);
  const common = { type: "ids", keys: keyingOf(options, context), below: limits.ids } as const;
  let shape: number[];
  return {
    observe(row) {
      if (!options.sequence) shape = keyShapeOf({ name, options, columns }, common.keys, row);
      return false;
    },
    finish: () => (options.sequence ? { ...common, sequence: true } : { ...common, shape }),
  };
}

/** The largest id that the earlier model has a row for. */
const largestIn = ({ earlier }: Context): number => (earlier?.encoding.below ?? 1) - 1;

function fixedLearner(binding: Binding<Options>, context: Context): Learner<Encoding> {
  const { name, options, columns } = binding;
  let shape: number[];
  let read: NumberReader;
  let ids: Uint32Array;
  let largest = largestIn(context);
  return {
    observe(row) {
      shape ??= learnShape(name, options.shape, columns, row);
      read ??= fixedReader(binding, shape);
      read(row, (ids ??= new Uint32Array(product(shape))));
      for (const id of ids) largest = Math.max(largest, id);
      return options.below === undefined;
    },
    finish: () => ({ type: "ids", shape, below: options.below ?? largest + 1 }),
  };
}

function sequenceLearner(binding: Binding<Options>, context: Context): Learner<Encoding> {
  const { below } = binding.options;
  const read = sequenceReader(binding);
  let largest = largestIn(context);
  return {
    observe(row) {
      for (const id of read(row)) largest = Math.max(largest, id);
      return below === undefined;
    },
    finish: () => ({ type: "ids", sequence: true, below: below ?? largest + 1 }),
  };
}

function encoder(binding: Binding<Options>, encoding: Encoding): Encoder {
  if (encoding.keys) return keyEncoder(binding, encoding.keys, encoding.sequence ? undefined : encoding.shape);
  const isUnseen = (id: number): boolean => id >= encoding.below;
  if (!encoding.sequence) {
    const read = fixedReader(binding, encoding.shape);
    const ids = new Uint32Array(product(encoding.shape));
    return {
      encode(row, store) {
        read(row, ids);
        store.push(ids);
        for (let at = 0; at < ids.length; at++) if (isUnseen(ids[at])) return true;
        return false;
      },
      review: () => [],
    };
  }
  const read = sequenceReader(binding);
  const { cut, review } = cutter(binding);
  return {
    encode(row, store) {
      const ids = cut(read(row));
      store.push(ids);
      return ids.some(isUnseen);
    },
    review,
  };
}

function fixedReader(binding: Binding<Options>, shape: readonly number[]): NumberReader {
  const [column] = binding.columns;
  const read = numberReader(binding.columns, idChecker(binding), { shape, checkBytes: true });
  return (row, output) => {
    if (row[column] instanceof SparseCell) throw new CellError(column, "ids", describe(row[column]));
    read(row, output);
  };
}

function sequenceReader(binding: Binding<Options>): (row: Row) => number[] {
  const column = soleColumn(binding);
  const check = idChecker(binding);
  const itemsOf = listReader({ separator: binding.options.separator, otherSeparator: SEPARATOR_AFTER_WORD });
  return (row) => {
    const items = itemsOf(row[column], column);
    if (items.length === 0) throw new CellError(column, "one id or more", describe(row[column]));
    return mapItems(items, (item) => check(item, column));
  };
}

/** No grouped thousands, since "7 250" may be two ids, and no exponent, behind which a spreadsheet rounds. */
const idNumeral = /^\s*\+?\d+(?:\.00?)?\s*$/;

function idIn(cell: Cell): number {
  if (typeof cell === "string") return idNumeral.test(cell) ? Number(cell) : NaN;
  return typeof cell === "boolean" ? NaN : numberIn(cell, ".");
}

function idChecker({ name, options }: Input<Options>): NumberCheck {
  const { below, why } = options.below
    ? { below: options.below, why: `inputs.${name}.below` }
    : { below: limits.ids, why: "ids have 32 bits" };
  return (cell, column) => {
    const id = idIn(cell);
    if (!Number.isInteger(id) || id < 0) {
      throw new CellError(column, "an id, a whole number from 0", describe(cell), adviseOn(cell, options));
    }
    if (id >= below) throw new CellError(column, `an id below ${below} (${why})`, textOf(cell, id));
    return id;
  };
}

/** The digits as written, which past 2⁵³ are not those of `id`. */
function textOf(cell: Cell, id: number): string {
  return typeof cell === "string" && !Number.isSafeInteger(id) ? describe(cell) : String(id);
}

function adviseOn(cell: Cell, { sequence }: Options): string | undefined {
  if (typeof cell !== "string") return undefined;
  if (/^\s*\p{L}/u.test(cell)) return "for ids that are text, give their embedding a `capacity`";
  return !sequence && /\d\s+\d/.test(cell) ? "for a list of ids in a cell, set `sequence: true`" : undefined;
}
