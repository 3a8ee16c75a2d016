// Applies an encoding to rows of cells, which gives the typed arrays that a model reads.

import { UsageError } from "../files/index.js";
import { cutTokensName } from "../gradientmachine/index.js";
import { plural } from "../util/index.js";
import { BadRows } from "./bad-rows.js";
import { type Cell, CellError, describe } from "./cells/cell.js";
import { ColumnMarks } from "./column-marks.js";
import { findViolations } from "./constraints.js";
import { type Encoding, typeOf } from "./inputs/index.js";
import { type DataRole, type Encoder, roleNames } from "./inputs/input.js";
import { checkExist, type FileSet, listFiles, nameOf } from "./io/paths.js";
import { savedJoins } from "./joins.js";
import { type BoundChunk, noRowsIn, type ReadContext, readInputs, type RowSelection } from "./read.js";
import { unshared } from "./rows.js";
import type { DataSpec } from "./spec.js";
import { finishRows, type InputStore, rowBytesOf, type Rows, SequenceStore, type Stores } from "./store.js";

type EncodeContext = ReadContext & { readonly encoding: Encoding };

/** The context for rows that are not the training ones. */
export function transformContext(spec: DataSpec, encoding: Encoding, selection: RowSelection): EncodeContext {
  const { badRows = new BadRows() } = selection;
  const joins = savedJoins(encoding, selection.inputs);
  return { ...selection, spec, encoding, badRows, joins, marks: new ColumnMarks(spec, encoding), isEvalData: true };
}

/** Encoded rows come in pieces of about this size at most, since a short sparse line can become a very long row. */
const PIECE_BYTES = 2 ** 24;

/** An empty store for each of the `inputs`. */
export function createStores(
  spec: DataSpec,
  encoding: Encoding,
  inputs = Object.keys(spec.inputs) as readonly string[],
): Stores {
  const stores = inputs.map((name) => {
    if (!Object.hasOwn(spec.inputs, name) || encoding[name]?.type !== spec.inputs[name].type)
      throw new UsageError(`inputs.${name}: the model was not trained with an input of this name and type`);
    return [name, typeOf(encoding[name]).createStore(spec.inputs[name], encoding[name])] as const;
  });
  return Object.fromEntries(stores);
}

/** Rows from one chunk. They may share its memory: see `unshared`. */
export interface EncodedRows extends Rows {
  /** Each row's index in the chunk. */
  readonly indices: readonly number[];
  /** By row, the inputs that held a value which the encoding does not know. Rows that held none have no entry. */
  readonly unknown: readonly (string[] | undefined)[];
}

/** Encodes the chunks of one `readInputs`. */
export class RowEncoder {
  readonly #pieceRows: number;
  /** Encoders count what they see, so where rows may be skipped, a second set tries each row first. */
  readonly #dryRun?: RowEncoder;
  #encoders: Encoder[] = [];
  /** The rows whose key a join lacks, and the first such key. */
  #unmatched?: { rows: number; readonly key: Cell };

  constructor(private readonly context: EncodeContext) {
    const { spec, encoding, inputs, badRows } = context;
    this.#pieceRows = Math.ceil(PIECE_BYTES / Math.max(1, rowBytesOf(createStores(spec, encoding, inputs))));
    if (badRows.limit > 0) this.#dryRun = new RowEncoder({ ...context, badRows: new BadRows() });
  }

  /** Yields those of `rows` that are good, in pieces of bounded size. */
  *encode(bound: BoundChunk, rows = bound.goodRows): Generator<EncodedRows> {
    for (let start = 0; start < rows.length; start += this.#pieceRows) {
      const some = rows.slice(start, start + this.#pieceRows);
      const piece = this.#encode(bound, this.#dryRun ? this.#dryRun.#encode(bound, some).indices : some);
      if (piece.count > 0) yield piece;
    }
  }

  /** Lines for the user about all the rows, once they are encoded. */
  report(role: DataRole): string[] {
    const unmatched = role === "train" ? [] : this.#unmatchedIn(`the ${roleNames[role]}`);
    return [...unmatched, ...this.#encoders.flatMap((encoder) => encoder.report(role))];
  }

  omissions(where: string): string[] {
    return [...this.#unmatchedIn(where), ...this.#encoders.flatMap((encoder) => encoder.omissions?.(where) ?? [])];
  }

  /** The `ids` of the encoders that have them, by input. */
  get ids(): Record<string, string[][]> {
    return Object.fromEntries(this.#encoders.flatMap(({ ids }, i) => (ids ? [[this.context.inputs[i], ids]] : [])));
  }

  #unmatchedIn(where: string): string[] {
    if (!this.#unmatched) return [];
    const { rows, key } = this.#unmatched;
    return [`data.join has nothing for ${plural(rows, "row")} of ${where}, such as that with the key ${describe(key)}`];
  }

  /** Adds to `unknown` the inputs that read a joined column for a key which the join lacks. */
  #noteUnmatched(
    { chunk: { unmatchedKey }, layout }: BoundChunk,
    indices: readonly number[],
    unknown: string[][],
  ): void {
    if (!unmatchedKey) return;
    for (const [row, index] of indices.entries()) {
      const found = layout.bindings.flatMap(({ name, columns }) => {
        const key = columns.map((column) => unmatchedKey(index, column)).find((one) => one !== undefined);
        return key === undefined ? [] : { name, key };
      });
      if (found.length === 0) continue;
      unknown[row] = [...new Set([...(unknown[row] ?? []), ...found.map(({ name }) => name)])];
      (this.#unmatched ??= { rows: 0, key: found[0].key }).rows++;
    }
  }

  /** Starts again without any rows that prove bad, since they may have left part of themselves in the stores. */
  #encode(bound: BoundChunk, indices: readonly number[]): EncodedRows {
    const { spec, encoding, inputs, constraints = [] } = this.context;
    const { bindings } = bound.layout;
    if (this.#encoders.length === 0)
      this.#encoders = bindings.map((binding) =>
        typeOf(binding.options).createEncoder(binding, encoding[binding.name]),
      );
    const encoders = this.#encoders;
    const byName = createStores(spec, encoding, inputs);
    const stores = inputs.map((name) => byName[name]);
    for (const store of stores) store.reserve(indices.length);
    const cuts = this.#cutsOf(stores);
    const unknown: string[][] = [];
    let count = 0;
    const good = bound.visit(indices, (row) => {
      for (let i = 0; i < encoders.length; i++)
        if (encoders[i].encode(row, stores[i]) === true) (unknown[count] ??= []).push(inputs[i]);
      for (const { encoder, store } of cuts) store.push(encoder.cutTokens!(row));
      count++;
    });
    if (good.length < indices.length) return this.#encode(bound, good);

    const rows = finishRows(byName, indices.length);
    const bad = new Set<number>();
    for (const { row, input, offset, expected, found } of findViolations(rows, constraints)) {
      const { columns } = bindings[inputs.indexOf(input)];
      bound.reject(indices[row], new CellError(columns.at(offset) ?? columns[0], expected, found));
      bad.add(row);
    }
    if (bad.size > 0)
      return this.#encode(
        bound,
        indices.filter((_, row) => !bad.has(row)),
      );
    this.#noteUnmatched(bound, indices, unknown);
    for (const { name, store } of cuts) rows.values[name] = { ...store.finish(), isSparse: true };
    return { ...rows, indices, unknown };
  }

  /** An empty store for the cut tokens of each history that has a `maxLength`. `stores` are the inputs' own. */
  #cutsOf(stores: readonly InputStore[]): { name: string; encoder: Encoder; store: SequenceStore }[] {
    const { spec, inputs, histories = [] } = this.context;
    return inputs.flatMap((input, i) => {
      const options = spec.inputs[input];
      const encoder = this.#encoders[i];
      if (!histories.includes(input) || !encoder.cutTokens || !("maxLength" in options && options.maxLength)) return [];
      const name = cutTokensName(input, "keep" in options && options.keep === "last" ? "start" : "end");
      return { name, encoder, store: new SequenceStore(undefined, Uint32Array, (stores[i] as SequenceStore).width) };
    });
  }
}

/**
 * Streams files in order, in pieces of bounded size. `kept[row][i]` is the text of column `keep[i]`. For IDX,
 * a file is a path for each input, or just the path if one input is read.
 */
export async function* readRows(
  spec: DataSpec,
  encoding: Encoding,
  set: FileSet,
  selection: RowSelection,
): AsyncIterable<Rows & { kept: string[][]; unknown: EncodedRows["unknown"] }> {
  const files = await listFiles(set);
  checkExist(files);
  const context = transformContext(spec, encoding, selection);
  const encoder = new RowEncoder(context);
  let isEmpty = true;
  for await (const bound of readInputs(files, context)) {
    for (const rows of encoder.encode(bound)) {
      isEmpty = false;
      const kept = rows.indices.map((row) => bound.layout.kept.map((column) => bound.chunk.text(row, column)));
      yield { ...unshared(rows), kept, unknown: rows.unknown };
    }
  }
  if (isEmpty) throw noRowsIn(files, context.badRows);
  selection.omissions?.push(...encoder.omissions(nameOf(files)));
}
