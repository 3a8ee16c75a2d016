// Fits an encoding to the training files, as scikit-learn's `fit` does. encode.ts is the `transform`.

import { UsageError } from "../files/index.js";
import type { Constraint } from "../gradientmachine/index.js";
import type { Files } from "./formats/index.js";
import type { HoldOut } from "./hold-out.js";
import { type Encoding, type InputEncoding, type InputOptions, typeOf } from "./inputs/index.js";
import type { InputFitter } from "./inputs/input.js";
import { withKeySpaces } from "./inputs/key-spaces.js";
import { type BoundChunk, type InputLayout, noRowsIn, type ReadContext, readInputs } from "./read.js";
import type { DataSpec, InputUses } from "./spec.js";

export interface FitContext extends ReadContext {
  readonly files: readonly Files[];
  readonly uses: InputUses;
  readonly holdOut?: HoldOut;
  /** What the model demands of rows in an encoding. Throws UsageError if the model cannot take that encoding. */
  readonly constrain: (encoding: Encoding) => readonly Constraint[];
}

/** The most encodings that the model is tried with. Only labels that differ from an earlier model's make a choice. */
const MAX_CANDIDATES = 81;

/** Passes rows to the fitters of all the inputs. */
export class EncodingFitter {
  /** The training rows so far. */
  count = 0;
  /** Whether a row has proved bad, which some inputs may have counted before another refused it. */
  sawBadRow = false;
  readonly #inputs: { fitter: InputFitter<InputEncoding>; seesHeldOut: boolean; needsMoreRows: boolean }[];

  constructor(
    private readonly context: FitContext,
    private readonly layout: InputLayout,
  ) {
    const { spec, uses } = context;
    const { format } = spec.data;
    this.#inputs = layout.bindings.map((binding, i) => {
      const { name, options } = binding;
      const { columns } = layout.placements[i];
      const own = { format, columns, isLabel: uses.labels.includes(name), pretrained: uses.pretrained?.[name] };
      const fitter = typeOf(options).createFitter(binding, own);
      return { fitter, seesHeldOut: fitsOnHeldOutRows(spec, options), needsMoreRows: true };
    });
  }

  get needsMoreRows(): boolean {
    return this.#inputs.some(({ needsMoreRows }) => needsMoreRows);
  }

  /** Whether all inputs expect the rows so far to have shown enough. */
  get canSpeculate(): boolean {
    return this.#inputs.every(({ fitter, needsMoreRows }) => !needsMoreRows || fitter.canSpeculate?.());
  }

  observe(bound: BoundChunk): void {
    const splitOf = this.context.holdOut?.(bound);
    const good = bound.visit(bound.goodRows, (row, index) => {
      const isHeldOut = splitOf !== undefined && splitOf(index) !== "train";
      for (const input of this.#inputs)
        if (input.needsMoreRows && (!isHeldOut || input.seesHeldOut)) input.needsMoreRows = input.fitter.observe(row);
      if (!isHeldOut) this.count++;
    });
    this.sawBadRow ||= good.length < bound.goodRows.length;
  }

  /** The encoding that the inputs prefer, among those that the model accepts. Decimal marks are added later. */
  finish(): Encoding {
    const { spec, inputs: names, uses, constrain } = this.context;
    let candidates: Encoding[] = [{}];
    for (const [i, { fitter }] of this.#inputs.entries()) {
      const choices = [fitter.finish(), ...((uses.labels.includes(names[i]) && fitter.alternatives?.()) || [])];
      const placed = choices.map((one) => ({ [names[i]]: { ...one, placement: this.layout.placements[i] } }));
      candidates = candidates.flatMap((some) => placed.map((one) => ({ ...some, ...one }))).slice(0, MAX_CANDIDATES);
    }
    for (const candidate of candidates.length > 1 ? candidates : []) {
      const encoding = withKeySpaces(candidate, spec, uses);
      try {
        constrain(encoding);
        return encoding;
      } catch (error) {
        if (!(error instanceof UsageError)) throw error;
      }
    }
    return withKeySpaces(candidates[0], spec, uses);
  }
}

export interface FitResult {
  readonly encoding: Encoding;
  /** Lines for the user on how the files were read. */
  readonly notes?: readonly string[];
  /** The number of training rows that were read, unless the inputs stopped needing them. */
  readonly count?: number;
  /** Whether only the first rows were read, so that later ones may show the encoding to be wrong. */
  readonly isProvisional?: boolean;
}

/** About 2 MB of text. */
const CHUNKS_BEFORE_GUESS = 32;

/** Reads as much as the inputs need. With `canSpeculate` it stops early if only classes and sparse sizes are left to fit. */
export async function fitEncoding(context: FitContext, canSpeculate = false): Promise<FitResult> {
  const { files, badRows } = context;
  const notes: string[] = [];
  let fitter: EncodingFitter | undefined;
  let chunks = 0;
  let isProvisional = false;
  for await (const bound of readInputs(files, { ...context, notes })) {
    fitter ??= new EncodingFitter(context, bound.layout);
    fitter.observe(bound);
    if (!fitter.needsMoreRows) break;
    isProvisional =
      canSpeculate && ++chunks === CHUNKS_BEFORE_GUESS && badRows.record.length === 0 && fitter.canSpeculate;
    if (isProvisional) break;
  }
  if (fitter?.sawBadRow) return fitEncoding(context, canSpeculate);
  if (!fitter?.count) throw noRowsIn(files, badRows);
  return { encoding: fitter.finish(), notes, count: fitter.needsMoreRows ? fitter.count : undefined, isProvisional };
}

/** Held-out rows shape no scaler or vocabulary. But a rare class, id or index must not be refused for being held out. */
function fitsOnHeldOutRows({ data }: DataSpec, options: InputOptions): boolean {
  if (options.type === "dense")
    return data.format === "libsvm" && !options.transform && !options.standardize && options.fill !== "mean";
  return options.type === "class" || options.type === "ids" || options.type === "sparse";
}
