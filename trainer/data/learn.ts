// Learns an encoding from the training files.

import type { BadRows } from "./bad-rows.js";
import { ColumnFinder, type Placement } from "./columns.js";
import type { Table } from "./formats/format.js";
import type { Files } from "./formats/index.js";
import type { HoldOut } from "./hold-out.js";
import { columnsOf, typeOf, type Encoding, type InputEncoding, type InputOptions } from "./inputs/index.js";
import type { Learner } from "./inputs/input.js";
import { bind, type DataSpec } from "./read.js";
import { noRowsIn, walk } from "./walk.js";

export interface Learned {
  readonly encoding: Encoding;
  /** The training rows, if the inputs needed to see them all. */
  readonly count?: number;
}

/** Reads as much as the inputs need. */
export async function learnEncoding(
  spec: DataSpec,
  files: readonly Files[],
  badRows: BadRows,
  holdOut?: HoldOut,
): Promise<Learned> {
  const inputs = Object.entries(spec.inputs);
  const wanted = inputs.flatMap(([name, options]) => columnsOf(name, options));
  let placements: Placement[] | undefined;
  const columnsIn = (table: Table): number[][] => {
    const finder = new ColumnFinder(table);
    if (placements) return placements.map((placement, _, all) => finder.recall(placement, all, []));
    const columns = inputs.map(([name, options]) => finder.expand(columnsOf(name, options)));
    placements = columns.map((positions) => finder.place(positions));
    return columns;
  };
  const seesHeldOut = inputs.map(([, options]) => learnsOnlyRange(spec, options));

  let learners: Learner<InputEncoding>[] | undefined;
  let curious = inputs.map((_, input) => input);
  let [count, isSpoiled] = [0, false];
  for await (const stretch of walk({ data: spec.data, files, badRows, wanted, columnsIn })) {
    const { chunk, columns, rows } = stretch;
    learners ??= inputs.map(([name, options], i) =>
      typeOf(options).learner(bind(name, options, chunk.table, columns[i])),
    );
    const isHeldOut = holdOut?.(stretch);
    const good = stretch.visit(rows, (row, index) => {
      const isHidden = isHeldOut?.(index);
      curious = curious.filter((input) => (isHidden && !seesHeldOut[input]) || learners![input].observe(row));
      if (!isHidden) count++;
    });
    isSpoiled ||= good.length < rows.length;
    if (curious.length === 0) break;
  }
  // Some inputs may have taken in a row before another found it bad.
  if (isSpoiled) return learnEncoding(spec, files, badRows, holdOut);
  if (count === 0) throw noRowsIn(files, badRows);
  const entries = learners!.map((learner, i) => [inputs[i][0], { ...learner.finish(), placement: placements![i] }]);
  return { encoding: Object.fromEntries(entries) as Encoding, count: curious.length > 0 ? count : undefined };
}

/** Held-out rows shape no scaler or vocabulary. But a rare class, id or index must not be refused for being held out. */
function learnsOnlyRange({ data }: DataSpec, options: InputOptions): boolean {
  if (options.type === "dense") return data.format === "libsvm" && !options.standardize;
  return options.type === "class" || options.type === "ids";
}
