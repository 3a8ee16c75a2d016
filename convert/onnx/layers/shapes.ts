// Layers that move values about without changing them.

import { range } from "../../../compute/index.js";
import { flattened, widthOf } from "../values.js";
import type { Exporters } from "./layer.js";

export const shapes: Exporters = {
  concat: (inputs, { flatten }, { g }) =>
    g.concat(
      inputs.map((x) => (flatten ? flattened(g, x) : x.tensor)),
      1,
    ),

  slice: ([x], { start }, { g, row }) => g.slice(x.tensor, 1, start, row[0]),

  repeat([x], { times, each }, { g, row }) {
    const runs = each ? x.row[0] : 1;
    return g.rows(g.op("Tile", [g.rows(x.tensor, [runs, widthOf(x) / runs]), [1, 1, times]]), row);
  },

  reshape: ([x], _, { g, row }) => g.rows(x.tensor, row),

  transpose: ([x], _, { g, row: { length } }) => g.transpose(x.tensor, ...range(length - 1), length, length - 1),
};
