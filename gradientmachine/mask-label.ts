// A label that has a class for each pixel. A cost sees each pixel as a row, and its results are then put together by image.

import * as t from "../compute/index.js";
import { type CostOutput, pick } from "./costs/index.js";
import { eachAxis } from "./layers/common.js";
import { coverageOf, type CropWindow } from "./layers/window.js";
import { channelsFirst, perRow, type Value } from "./rows.js";

export class MaskLabel {
  /** The height and width after any crops. */
  readonly size: t.Pair;
  /** For the rows and for the columns of a whole mask: the chance that the crops keep each. */
  readonly #coverage: Record<"training" | "testing", readonly number[][]>;

  constructor(
    private readonly whole: t.Pair,
    windows: readonly CropWindow[],
    private readonly classes: number,
    private readonly classWeights?: readonly number[],
  ) {
    this.size = windows.at(-1)?.size ?? whole;
    const [training, testing] = [true, false].map((isRandom) =>
      [0, 1].map((axis) =>
        windows.reduceRight(
          (kept, window) => coverageOf(kept, window, axis, isRandom),
          Array<number>(this.size[axis]).fill(1),
        ),
      ),
    );
    this.#coverage = { training, testing };
  }

  /** Whether a layer's output is an image with a pixel for each of the mask's. */
  fits({ shape }: t.Tensor): boolean {
    return shape.length === 4 && eachAxis((axis) => shape[1 + axis]).join() === this.size.join();
  }

  /** Images [rows, height, width, channels] as [pixels, channels]. */
  byPixel({ tensor, items }: Value): Value {
    const channels = tensor.shape.at(-1)!;
    const pixels = tensor.size / channels;
    const validMask = t.reshape(t.broadcast(perRow(items.validMask, tensor), tensor.shape.with(-1, 1)), [pixels]);
    return { tensor: t.reshape(tensor, [pixels, channels]), items: { ...items, validMask } };
  }

  /** The output of a cost that was built `byPixel`, with a row for each image. */
  byImage(ofPixels: CostOutput, constant: (values: readonly number[]) => t.Tensor): CostOutput {
    const { output, choice } = ofPixels;
    const { size, classes, classWeights } = this;
    const area = t.product(size);
    const rows = output.shape[0] / area;
    return {
      output: channelsFirst(t.reshape(output, [rows, ...size, classes])),
      mask: t.reshape(choice!, [rows, area]),
      loss(label) {
        const codes = t.reshape(label.tensor, [rows * area, 1]);
        const tensor = t.max(t.sub(codes, 1), 0);
        const losses = ofPixels.loss({ ...label, tensor });
        const weighted = classWeights ? t.mul(losses, pick(constant(classWeights), tensor)) : losses;
        return t.sum(t.reshape(t.where(codes, weighted, 0), [rows, area]), [1]);
      },
      countPixels(label) {
        const [codes, chosen] = [label, choice!].map((x) => t.reshape(x, [rows, area, 1]));
        const each = t.toFloat(t.iota(classes));
        const actual = t.equal(t.sub(codes, 1), each);
        const predicted = t.where(codes, t.equal(chosen, each), 0);
        const counts = [t.mul(actual, predicted), predicted, actual].map((x) => t.sum(x, [1]));
        return t.reshape(t.concatenate(counts, 2), [rows, 3 * classes]);
      },
    };
  }

  /**
   * The summed class weights of the pixels that count in one row of `masks`. Training crops at random on the device, so
   * there it is the mean over all crops.
   */
  total(masks: t.HostArray, row: number, isTraining: boolean): number {
    const [height, width] = this.whole;
    const [down, across] = this.#coverage[isTraining ? "training" : "testing"];
    const weights = Float64Array.from([0, ...(this.classWeights ?? Array<number>(this.classes).fill(1))]);
    let total = 0;
    for (let y = 0, at = row * height * width; y < height; y++) {
      let line = 0;
      for (let x = 0; x < width; x++) line += across[x] * weights[masks[at++]];
      total += down[y] * line;
    }
    return total;
  }
}
