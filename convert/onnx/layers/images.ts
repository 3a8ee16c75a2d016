// Layers that make images from images.

import { eachAxis, pair } from "../../../gradientmachine/index.js";
import type { Node } from "../protobuf.js";
import type { Value } from "../values.js";
import type { Exporters, Layer, OptionsOf } from "./layer.js";

function filter(
  op: string,
  x: Value,
  options: OptionsOf<"conv" | "convTranspose">,
  { g, weights }: Layer,
  more: Node["attributes"] = {},
): string {
  const tensors = (options.bias ? ["weight", "bias"] : ["weight"]).map((part) => weights.get(part));
  return g.op(op, [x.tensor, ...tensors], {
    kernel_shape: pair(options.size),
    strides: pair(options.stride),
    pads: [...pair(options.padding), ...pair(options.padding)],
    dilations: pair(options.dilation),
    group: options.groups,
    ...more,
  });
}

/** The layer's window of `x`, by default from its middle. */
function cut(x: Pick<Value, "tensor" | "row">, { g, row }: Layer, offset?: readonly number[]): string {
  const starts = offset ?? eachAxis((axis) => (x.row[1 + axis] - row[1 + axis]) >> 1);
  return g.op("Slice", [x.tensor, starts, eachAxis((axis) => starts[axis] + row[1 + axis]), [2, 3]]);
}

/**
 * `amounts` are before and after, for the channels, the height and the width. Zero is written as −0: ONNX Runtime folds
 * a Pad of +0 into the pool after it, and a max pool then ignores those zeros.
 */
const padded = (x: Value, amounts: readonly (readonly number[])[], value: number, { g }: Layer): string =>
  g.op("Pad", [x.tensor, [0, 1].flatMap((end) => [0, ...amounts.map((ends) => ends[end])]), value || -0]);

export const images: Exporters = {
  conv: ([x], options, layer) => filter("Conv", x, options, layer),

  convTranspose: ([x], options, layer) =>
    filter("ConvTranspose", x, options, layer, { output_padding: pair(options.outputPadding) }),

  bilinearResize([x], { alignCorners }, { g, row }) {
    const sizes = g.concat([g.op("Shape", [x.tensor], { end: 1 }), row], 0);
    const transformation = alignCorners ? "align_corners" : "half_pixel";
    return g.op("Resize", [x.tensor, "", "", sizes], {
      mode: "linear",
      coordinate_transformation_mode: transformation,
    });
  },

  pad: ([x], { channels, height, width, value }, layer) => padded(x, [channels, height, width].map(pair), value, layer),

  crop: ([x], { offset }, layer) => cut(x, layer, offset === undefined ? undefined : pair(offset)),

  augment([x], { padding }, layer) {
    const margins = [0, ...pair(padding)];
    const row = x.row.map((size, axis) => size + 2 * margins[axis]);
    return cut({ tensor: padded(x, margins.map(pair), 0, layer), row }, layer);
  },
};
