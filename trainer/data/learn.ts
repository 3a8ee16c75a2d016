// Learns an encoding from the training files.

import type { BadRows } from "./bad-rows.js";
import { ColumnFinder, type Placement } from "./columns.js";
import type { Table } from "./formats/format.js";
import type { Files } from "./formats/index.js";
import type { HoldOut } from "./hold-out.js";
import { columnsOf, typeOf, type Encoding, type InputEncoding, type InputOptions } from "./inputs/index.js";
import type { Learner } from "./inputs/input.js";
import { bind, type DataSpec } from "./read.js";
import { noRowsIn, walk, type OnRead, type Stretch } from "./walk.js";

interface Pupil {
  readonly options: InputOptions;
  readonly learner: Learner<InputEncoding>;
  readonly seesHeldOut: boolean;
  /** Whether later rows still matter to it. */
  isCurious: boolean;
}

/** Shows rows to the learners of all the inputs. */
export class Lesson {
  /** The training rows so far. */
  count = 0;
  /** Whether a row has proved bad, which some inputs may have taken in before another refused it. */
  isSpoiled = false;
  #pupils?: Pupil[];

  constructor(
    private readonly spec: DataSpec,
    private readonly holdOut?: HoldOut,
  ) {}

  /** The inputs to which later rows still matter. */
  get curious(): InputOptions[] {
    return this.#pupils!.flatMap(({ options, isCurious }) => (isCurious ? options : []));
  }

  /** Whether they all expect the rows so far to have shown enough. */
  get mayGuess(): boolean {
    return this.#pupils!.every(({ learner, isCurious }) => !isCurious || learner.mayGuess?.());
  }

  /** `stretch` has a group of columns for each input. */
  observe(stretch: Stretch): void {
    const { chunk, columns, rows } = stretch;
    const pupils = (this.#pupils ??= Object.entries(this.spec.inputs).map(([name, options], i) => ({
      options,
      learner: typeOf(options).learner(bind(name, options, chunk.table, columns[i])),
      seesHeldOut: learnsOnlyRange(this.spec, options),
      isCurious: true,
    })));
    const isHeldOut = this.holdOut?.(stretch);
    const good = stretch.visit(rows, (row, index) => {
      const isHidden = isHeldOut?.(index);
      for (const pupil of pupils)
        if (pupil.isCurious && (!isHidden || pupil.seesHeldOut)) pupil.isCurious = pupil.learner.observe(row);
      if (!isHidden) this.count++;
    });
    this.isSpoiled ||= good.length < rows.length;
  }

  /** `placements` are by input, in the job's order. */
  finish(placements: readonly (Placement | undefined)[]): Encoding {
    const learned = this.#pupils!.map(({ learner }, i) => ({ ...learner.finish(), placement: placements[i] }));
    return Object.fromEntries(Object.keys(this.spec.inputs).map((name, i) => [name, learned[i]]));
  }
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
  spec: DataSpec,
  files: readonly Files[],
  options: { badRows: BadRows; holdOut?: HoldOut; mayGuess?: boolean; onRead?: OnRead },
): Promise<Learned> {
  const { badRows, holdOut, mayGuess, onRead } = options;
  const named = Object.entries(spec.inputs).map(([name, input]) => columnsOf(name, input));
  let placements: Placement[] | undefined;
  const columnsIn = (table: Table): number[][] => {
    const finder = new ColumnFinder(table);
    if (placements) return placements.map((placement, _, all) => finder.recall(placement, all, []));
    const columns = named.map((some) => finder.expand(some));
    placements = columns.map((positions) => finder.place(positions));
    return columns;
  };

  const lesson = new Lesson(spec, holdOut);
  const notes: string[] = [];
  let [stretches, isGuess] = [0, false];
  const route = { data: spec.data, files, badRows, wanted: named.flat(), columnsIn, notes, onRead };
  for await (const stretch of walk(route)) {
    lesson.observe(stretch);
    if (lesson.curious.length === 0) break;
    const isTime = mayGuess && ++stretches === STRETCHES_BEFORE_GUESS && badRows.record.length === 0;
    if (isTime && (isGuess = lesson.mayGuess)) break;
  }
  if (lesson.isSpoiled) return learnEncoding(spec, files, options);
  if (lesson.count === 0) throw noRowsIn(files, badRows);
  const count = lesson.curious.length > 0 ? lesson.count : undefined;
  return { encoding: lesson.finish(placements!), notes, count, isGuess };
}

/** Held-out rows shape no scaler or vocabulary. But a rare class, id or index must not be refused for being held out. */
function learnsOnlyRange({ data }: DataSpec, options: InputOptions): boolean {
  if (options.type === "dense") return data.format === "libsvm" && !options.standardize && options.fill !== "mean";
  return options.type === "class" || options.type === "ids" || options.type === "sparse";
}
