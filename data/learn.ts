// Learns an encoding from the training files.

import type { BadRows } from "./bad-rows.js";
import type { ColumnMarks } from "./column-marks.js";
import { ColumnFinder, type Placement } from "./columns.js";
import type { Table } from "./formats/format.js";
import type { Files } from "./formats/index.js";
import type { HoldOut } from "./hold-out.js";
import { columnsOf, type Encoding, type InputEncoding, type InputOptions, typeOf } from "./inputs/index.js";
import type { Learner } from "./inputs/input.js";
import { assignKeySpaces, type KeyedInput, spacesOfArray } from "./inputs/key-spaces.js";
import { bind } from "./read.js";
import type { DataSpec, InputUses } from "./spec.js";
import { noRowsIn, type OnRead, type Stretch, walk } from "./walk.js";

/** What an encoding is learned from and for. */
export interface Learning {
  readonly spec: DataSpec;
  readonly uses: InputUses;
  readonly marks: ColumnMarks;
  readonly holdOut?: HoldOut;
  /** Whether the model can take rows in this encoding. */
  readonly fits: (encoding: Encoding) => boolean;
}

interface InputFitter {
  readonly learner: Learner<InputEncoding>;
  readonly seesHeldOut: boolean;
  needsRows: boolean;
}

/** The most encodings that the model is tried with. Only labels that differ from an earlier model's make a choice. */
const MOST_CANDIDATES = 81;

/** Shows rows to the learners of all the inputs. */
export class EncodingFitter {
  /** The training rows so far. */
  count = 0;
  /** Whether a row has proved bad, which some inputs may have taken in before another refused it. */
  sawBadRow = false;
  #inputs?: InputFitter[];

  /** `placements` are by input, in the job's order. */
  constructor(
    private readonly learning: Learning,
    private readonly placements: readonly Placement[],
  ) {}

  /** Whether later rows still matter to any input. */
  get needsRows(): boolean {
    return this.#inputs!.some(({ needsRows }) => needsRows);
  }

  /** Whether all inputs expect the rows so far to have shown enough. */
  get mayGuess(): boolean {
    return this.#inputs!.every(({ learner, needsRows }) => !needsRows || learner.mayGuess?.());
  }

  /** `stretch` has a group of columns for each input. */
  observe(stretch: Stretch): void {
    const inputs = (this.#inputs ??= this.#start(stretch));
    const sideOf = this.learning.holdOut?.(stretch);
    const good = stretch.visit(stretch.rows, (row, index) => {
      const isHidden = sideOf !== undefined && sideOf(index) !== "train";
      for (const input of inputs)
        if (input.needsRows && (!isHidden || input.seesHeldOut)) input.needsRows = input.learner.observe(row);
      if (!isHidden) this.count++;
    });
    this.sawBadRow ||= good.length < stretch.rows.length;
  }

  /** The encoding that the inputs prefer, among those that the model fits. It has no decimal marks yet. */
  finish(): Encoding {
    const { spec, uses, fits } = this.learning;
    const names = Object.keys(spec.inputs);
    const encodingOf = (chosen: readonly InputEncoding[]): Encoding => {
      const placed = chosen.map((one, i) => [names[i], { ...one, placement: this.placements[i] }] as const);
      return withKeySpaces(Object.fromEntries(placed), spec, uses);
    };
    let candidates: InputEncoding[][] = [[]];
    for (const [i, { learner }] of this.#inputs!.entries()) {
      const choices = [learner.finish(), ...((uses.labels.includes(names[i]) && learner.alternatives?.()) || [])];
      candidates = candidates.flatMap((some) => choices.map((one) => [...some, one])).slice(0, MOST_CANDIDATES);
    }
    const fitting = candidates.length > 1 ? candidates.find((chosen) => fits(encodingOf(chosen))) : undefined;
    return encodingOf(fitting ?? candidates[0]);
  }

  #start({ chunk, columns: positions }: Stretch): InputFitter[] {
    const { spec, uses, marks } = this.learning;
    return Object.entries(spec.inputs).map(([name, options], i) => {
      const { columns } = this.placements[i];
      const binding = bind(name, options, chunk.table, positions[i], marks.of(name, columns));
      const context = {
        format: spec.data.format,
        columns,
        isLabel: uses.labels.includes(name),
        earlier: uses.earlier?.[name],
      };
      const learner = typeOf(options).learner(binding, context);
      return { learner, seesHeldOut: learnsOnlyRange(spec, options), needsRows: true };
    });
  }
}

/** Inputs that share a hash table, directly or through others, have their key spaces numbered together. */
function withKeySpaces(encoding: Encoding, { inputs }: DataSpec, { tables, earlier }: InputUses): Encoding {
  const keyed = Object.entries(encoding).flatMap(([name, one]): KeyedInput[] => {
    const options = inputs[name];
    const before = earlier?.[name]?.encoding;
    if (one.type !== "ids" || !one.keys || options.type !== "ids") return [];
    return [
      {
        name,
        options,
        placement: one.placement!,
        earlier: before?.type === "ids" ? (before.keys ?? spacesOfArray(before.placement)) : undefined,
      },
    ];
  });
  let groups = keyed.map((input) => [input]);
  for (const readers of tables) {
    const sharing = groups.filter((group) => group.some(({ name }) => readers.includes(name)));
    const joined = keyed.filter((input) => sharing.flat().includes(input));
    if (joined.length > 0) groups = [...groups.filter((group) => !sharing.includes(group)), joined];
  }
  const numbered = { ...encoding };
  for (const group of groups) {
    for (const [i, spaces] of assignKeySpaces(group).entries()) {
      const one = encoding[group[i].name];
      if (one.type === "ids") numbered[group[i].name] = { ...one, keys: { ...one.keys!, ...spaces } };
    }
  }
  return numbered;
}

export interface Learned {
  readonly encoding: Encoding;
  /** Lines for the user on how the files were read, with only the job to go by. */
  readonly notes?: readonly string[];
  /** The training rows that were read, if the inputs would have had more. */
  readonly count?: number;
  /** Whether there were more, which may yet show the encoding to be wrong. */
  readonly isGuess?: boolean;
}

/** About 2 MB of text. */
const STRETCHES_BEFORE_GUESS = 32;

/**
 * Reads as much as the inputs need. If it `mayGuess`, and only classes and the sizes of sparse inputs are left to learn,
 * it goes by the first rows.
 */
export async function learnEncoding(
  learning: Learning,
  files: readonly Files[],
  options: { badRows: BadRows; mayGuess?: boolean; onRead?: OnRead },
): Promise<Learned> {
  const { spec, marks } = learning;
  const { badRows, mayGuess, onRead } = options;
  const names = Object.keys(spec.inputs);
  const named = names.map((name) => columnsOf(name, spec.inputs[name]));
  let placements: Placement[] | undefined;
  const columnsIn = (table: Table): number[][] => {
    const finder = new ColumnFinder(table);
    if (placements) return placements.map((placement, _, all) => finder.recall(placement, all, []));
    const columns = named.map((some) => finder.expand(some));
    placements = columns.map((positions) => finder.place(positions));
    return columns;
  };
  const numbers = {
    isTraining: true,
    columnsOf: (group: number) => marks.of(names[group], placements![group].columns),
  };

  const notes: string[] = [];
  let fitter: EncodingFitter | undefined;
  let stretches = 0;
  let isGuess = false;
  const route = { data: spec.data, files, badRows, wanted: named.flat(), columnsIn, numbers, notes, onRead };
  for await (const stretch of walk(route)) {
    fitter ??= new EncodingFitter(learning, placements!);
    fitter.observe(stretch);
    if (!fitter.needsRows) break;
    isGuess = mayGuess === true && ++stretches === STRETCHES_BEFORE_GUESS && badRows.record.length === 0;
    isGuess &&= fitter.mayGuess;
    if (isGuess) break;
  }
  if (fitter?.sawBadRow) return learnEncoding(learning, files, options);
  if (!fitter?.count) throw noRowsIn(files, badRows);
  return { encoding: fitter.finish(), notes, count: fitter.needsRows ? fitter.count : undefined, isGuess };
}

/** Held-out rows shape no scaler or vocabulary. But a rare class, id or index must not be refused for being held out. */
function learnsOnlyRange({ data }: DataSpec, options: InputOptions): boolean {
  if (options.type === "dense") return data.format === "libsvm" && !options.standardize && options.fill !== "mean";
  return options.type === "class" || options.type === "ids" || options.type === "sparse";
}
