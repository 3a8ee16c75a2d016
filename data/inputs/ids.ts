// The `ids` input: whole numbers or keys that pick rows of an embedding, either as many in every row or a sequence.

import { z } from "zod";
import { product, range } from "../../compute/index.js";
import { UsageError } from "../../files/index.js";
import { type Cell, CellError, describe, mapItems, numberIn, type Row, SparseCell } from "../cells/cell.js";
import { columnExcludesColumns, columnField, columnsField, savedColumnsSchema } from "../cells/columns.js";
import { missingField } from "../cells/missing.js";
import { limits } from "../limits.js";
import { FixedStore, SequenceStore } from "../store.js";
import { MissingOptionError, soleColumn } from "./input.js";
import type { Binding, Encoder, FitterContext, Input, InputFitter, InputType } from "./input.js";
import { keySpaceField } from "./key-spaces.js";
import { byColumn, createKeyEncoder, keyEncodingOf, keyEncodingSchema, writeKey } from "./keys.js";
import { inferShape, type NumberCheck, numberReader, shapeSchema } from "./numbers.js";
import {
  createTruncator,
  listReader,
  keepField,
  keepNeedsSequence,
  maxLengthField,
  EMPTY_ADVICE,
  maxLengthNeedsSequence,
  requireMaxLength,
  separatorField,
  separatorNeedsSequence,
} from "./sequences.js";
import type { Truncator } from "./sequences.js";

const belowSchema = z.int().positive().max(limits.ids);

export const idsSchema = z
  .strictObject({
    type: z.literal("ids").describe("Whole numbers from 0, for an embedding to look up."),
    column: columnField,
    columns: columnsField,
    shape: shapeSchema.optional().describe("The shape of one row's ids. By default that of the data."),
    sequence: z.boolean().optional().describe("Each row is a list of ids, of any length from 1."),
    maxLength: maxLengthField,
    keep: keepField,
    separator: separatorField,
    below: belowSchema.optional().describe("Every id, in any file, must be less than this."),
    keys: z
      .boolean()
      .optional()
      .describe(
        "Ids may be any 64-bit number or text. By default, they may if an embedding with a `capacity` reads them.",
      ),
    cross: z.boolean().optional().describe("Makes one key of all the `columns` together, for a hash table."),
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
  .refine(({ cross, columns, shape }) => !cross || (columns !== undefined && shape === undefined), {
    path: ["cross"],
    message: "`cross` needs `columns`, and no `shape`",
  })
  .refine(({ sharedKeys, keySpace }) => sharedKeys === undefined || keySpace === undefined, {
    path: ["keySpace"],
    message: "give `sharedKeys` or `keySpace`, not both",
  })
  .check(keepNeedsSequence, maxLengthNeedsSequence, separatorNeedsSequence);
export type IdsOptions = z.output<typeof idsSchema>;

const encodingFields = {
  type: z.literal("ids"),
  /** The job's `below`, or else one more than the largest training id, which does not limit later files. */
  below: belowSchema,
  keys: keyEncodingSchema.optional(),
  placement: savedColumnsSchema.optional(),
};
export const idsEncodingSchema = z.discriminatedUnion("sequence", [
  z.strictObject({ ...encodingFields, sequence: z.literal(false).optional(), shape: shapeSchema }),
  z.strictObject({ ...encodingFields, sequence: z.literal(true) }),
]);
type Encoding = z.output<typeof idsEncodingSchema>;
export type IdsContext = FitterContext<IdsOptions, Encoding>;

export const idsInput: InputType<IdsOptions, Encoding> = {
  createFitter: (binding, context) => (binding.options.keys ? createKeyFitter : createFitter)(binding, context),
  createEncoder,
  encodingFromOptions,
  createStore: ({ maxLength }, encoding) =>
    encoding.sequence
      ? new SequenceStore(maxLength, Uint32Array, wordsIn(encoding))
      : new FixedStore(Uint32Array, wordsIn(encoding) * product(encoding.shape)),
  randomize(values, encoding, random, input, skew) {
    const { below } = encodingFromOptions(input);
    const { keys } = encoding;
    for (let i = 0; i < values.length / wordsIn(encoding); i++) {
      const id = skew ? random.zipf(below, skew) : random.below(below);
      if (keys) writeKey(id, byColumn(keys.spaces, i), values as Uint32Array, 2 * i);
      else values[i] = id;
    }
  },
  spec({ cross }, encoding) {
    const columns = encoding.placement?.columns.map(String) ?? ["ids"];
    return {
      type: "ids",
      below: encoding.below,
      count: encoding.sequence ? undefined : product(encoding.shape),
      keyColumns: encoding.keys && (cross ? [columns.join(" × ")] : columns),
    };
  },
};

const wordsIn = ({ keys }: Encoding): number => (keys ? 2 : 1);

function encodingFromOptions({ name, options }: Input<IdsOptions>): Encoding {
  const { sequence, cross, shape = cross ? [1] : undefined, below } = options;
  const spaces = range(options.sharedKeys || !shape || options.columns === undefined ? 1 : product(shape));
  const keys = options.keys ? { ...keyEncodingOf(options), spaces } : undefined;
  if (below === undefined) throw new MissingOptionError(name, "`below`, the number of different ids");
  requireMaxLength({ name, options });
  if (sequence) return { type: "ids", sequence, below, keys };
  if (shape) return { type: "ids", shape, below, keys };
  throw new MissingOptionError(name, "a `shape`");
}

/** Keys have no range to fit. */
function createKeyFitter({ name, options, columns }: Binding<IdsOptions>, context: IdsContext): InputFitter<Encoding> {
  if (options.below) throw new UsageError(`inputs.${name}.below: the keys of a hash table have no bound`);
  const common = { type: "ids", keys: keyEncodingOf(options, context), below: limits.ids } as const;
  let shape: number[];
  return {
    observe(row) {
      if (options.sequence) return false;
      const isOneId = !common.keys.readsLiterals && columns.length === 1 && typeof row[columns[0]] === "string";
      shape = isOneId || options.cross ? (options.shape ?? [1]) : inferShape(name, options.shape, columns, row);
      return false;
    },
    finish: () => (options.sequence ? { ...common, sequence: true } : { ...common, shape }),
  };
}

function createFitter(binding: Binding<IdsOptions>, { pretrained }: IdsContext): InputFitter<Encoding> {
  const { name, options, columns } = binding;
  let shape: number[] | undefined;
  let read: IdReader | undefined;
  // The embedding keeps all the rows of the earlier model, even those whose ids this data lacks.
  let largest = (pretrained?.encoding.below ?? 1) - 1;
  return {
    observe(row) {
      if (!options.sequence) shape ??= inferShape(name, options.shape, columns, row);
      read ??= shape ? fixedReader(binding, shape) : sequenceReader(binding);
      for (const id of read(row)) largest = Math.max(largest, id);
      return options.below === undefined;
    },
    finish: () => ({ type: "ids", ...(shape ? { shape } : { sequence: true }), below: options.below ?? largest + 1 }),
  };
}

function createEncoder(binding: Binding<IdsOptions>, encoding: Encoding): Encoder {
  const shape = encoding.sequence ? undefined : encoding.shape;
  if (encoding.keys) return createKeyEncoder(binding, encoding.keys, shape);
  const { truncate, cut, report } = createTruncator(binding);
  const read = shape ? fixedReader(binding, shape) : sequenceReader(binding, truncate);
  return {
    encode(row, store) {
      const ids = read(row);
      store.push(ids);
      for (let at = 0; at < ids.length; at++) if (ids[at] >= encoding.below) return true;
      return false;
    },
    cutTokens: shape ? undefined : sequenceReader(binding, cut),
    report,
  };
}

/** The result is valid until the next call. Throws CellError. */
type IdReader = (row: Row) => Uint32Array | readonly number[];

function fixedReader(binding: Binding<IdsOptions>, shape: readonly number[]): IdReader {
  const [column] = binding.columns;
  const read = numberReader(binding.columns, idChecker(binding), { shape, checkBytes: true });
  const ids = new Uint32Array(product(shape));
  return (row) => {
    if (row[column] instanceof SparseCell) throw new CellError(column, "ids", describe(row[column]));
    read(row, ids);
    return ids;
  };
}

function sequenceReader(binding: Binding<IdsOptions>, truncate: Truncator["truncate"] = (ids) => ids): IdReader {
  const column = soleColumn(binding);
  const check = idChecker(binding);
  const itemsOf = listReader(binding.options.separator);
  return (row) => {
    const items = itemsOf(row[column], column);
    if (items.length === 0 && binding.options.keep !== "last")
      throw new CellError(column, "one id or more", describe(row[column]), EMPTY_ADVICE);
    return truncate(mapItems(items, (item) => check(item, column)));
  };
}

/** No grouped thousands, since "7 250" may be two ids, and no exponent, behind which a spreadsheet rounds. */
const idNumeral = /^\s*\+?\d+(?:\.00?)?\s*$/;

function idIn(cell: Cell): number {
  if (typeof cell === "string") return idNumeral.test(cell) ? Number(cell) : NaN;
  return typeof cell === "boolean" ? NaN : numberIn(cell, ".");
}

function idChecker({ name, options }: Input<IdsOptions>): NumberCheck {
  const { below = limits.ids } = options;
  const why = options.below ? `inputs.${name}.below` : "ids have 32 bits";
  return (cell, column) => {
    const id = idIn(cell);
    if (!Number.isInteger(id) || id < 0)
      throw new CellError(column, "an id, a whole number from 0", describe(cell), adviseOn(cell, options));
    if (id < below) return id;
    // Past 2⁵³ the digits of `id` are not those that were written.
    const found = typeof cell === "string" && !Number.isSafeInteger(id) ? describe(cell) : String(id);
    throw new CellError(column, `an id below ${below} (${why})`, found);
  };
}

function adviseOn(cell: Cell, { sequence }: IdsOptions): string | undefined {
  if (typeof cell !== "string") return undefined;
  if (/^\s*\p{L}/u.test(cell)) return "for ids that are text, give their embedding a `capacity`";
  return !sequence && /\d\s+\d/.test(cell) ? "for a list of ids in a cell, set `sequence: true`" : undefined;
}
