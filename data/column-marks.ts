// The decimal marks of a job's inputs during one reading of its files: from the job, from an encoding, or from the files.

import { indicesIn } from "./cells/column-matching.js";
import { type Column } from "./cells/columns.js";
import { commonMark, type NumberColumn } from "./cells/decimal-marks.js";
import { type Encoding, typeOf } from "./inputs/index.js";
import type { DataSpec } from "./spec.js";

export class ColumnMarks {
  readonly #byInput = new Map<string, NumberColumn[]>();

  /** `known` gives the marks of the columns that it has. With `isTraining`, an ambiguous column may be refused. */
  constructor(
    private readonly spec: DataSpec,
    private readonly known: Encoding,
    readonly isTraining = false,
  ) {}

  /** The state of each of an input's `columns`, or none if it reads no numbers. Every call gives the same objects. */
  of(name: string, columns: readonly Column[]): readonly NumberColumn[] {
    if (!this.#byInput.has(name)) this.#byInput.set(name, this.#create(name, columns));
    return this.#byInput.get(name)!;
  }

  /** `encoding` with the marks so far. A column that has shown none takes the one that all the others have. */
  savedIn(encoding: Encoding): Encoding {
    const common = commonMark([...this.#byInput.values()].flat());
    const entries = Object.entries(encoding).map(([name, one]) => {
      const decimals = this.#byInput.get(name)?.map(({ decimal }) => decimal ?? common ?? null);
      return [name, decimals?.some(Boolean) ? { ...one, decimals } : one] as const;
    });
    return Object.fromEntries(entries);
  }

  #create(name: string, columns: readonly Column[]): NumberColumn[] {
    const { data, inputs } = this.spec;
    const options = inputs[name];
    if (options.type !== "dense" && options.type !== "sparse" && options.type !== "buckets") return [];
    const isDelimited = data.format === "csv" || data.format === "tsv";
    const given = options.decimal ?? (isDelimited ? data.decimal : undefined);
    const key = isDelimited ? "data.decimal" : `inputs.${name}.decimal`;
    const split = typeOf(options).numeralsIn?.(options);
    const known = this.known[name];
    const saved = (known && "decimals" in known && known.decimals) || [];
    return indicesIn(columns, known?.placement?.columns ?? []).map((place) => ({
      decimal: given ?? saved[place] ?? undefined,
      split,
      key,
    }));
  }
}
