// The layers that PyTorch lacks, against values worked out by hand; and all of them on rows of zeros.
import { describe, expect, test } from "vitest";
import * as t from "../../../dist/compute/index.js";
import { layerOf, type Options, recordings, replay, run, type Values } from "./support.js";

/** The inputs are each one row. */
type Example = [options: Options, inputs: number[][], output: number[], parameters?: Record<string, number[]>];

// prettier-ignore
const examples: Example[] = [
  [{ type: "add", bias: true }, [[1, 2], [3, 4]], [14, 26], { bias: [10, 20] }],
  [{ type: "scaling" }, [[-2], [1, 3]], [-2, -6]],
  [{ type: "power" }, [[1.5], [4, 0.25, 0, -1]], [8, 0.125, 0, 0]],
  [{ type: "power" }, [[-1], [4, 0]], [0.25, 0]],
  [{ type: "linearComb" }, [[2, -1], [1, 2, 3, 10, 20, 30]], [-8, -16, -24]],
  [{ type: "convShift" }, [[1, 2, 3, 4], [100, 10, 1]], [412, 123, 234, 341]],
  [{ type: "sumToOneNorm" }, [[1, -2, 5]], [0.25, -0.5, 1.25]],
  [{ type: "sumToOneNorm" }, [[1, -1]], [1, -1]],
  [{ type: "scaleShift" }, [[1, 2]], [2, 5], { weight: [3], bias: [-1] }],
  [{ type: "scaleShift", perChannel: true, bias: false }, [[1, 2]], [3, 8], { weight: [3, 4] }],
  [{ type: "maxId" }, [[-3, -1, -2, -1]], [1]],
  [{ type: "multiplex" }, [[0], [1, 2], [3, 4], [5, 6]], [1, 2]],
  [{ type: "multiplex" }, [[1], [1, 2], [3, 4], [5, 6]], [3, 4]],
  [{ type: "multiplex" }, [[9], [1, 2], [3, 4], [5, 6]], [5, 6]],
  // The vectors are (1, 4), (2, 5) and (3, 6), whose products are 22, 27 and 36.
  [{ type: "factorizationMachine", factors: 2 }, [[1, 2, -3]], [22 * 2 - 27 * 3 - 36 * 6], { weight: [1, 2, 3, 4, 5, 6] }],
  [{ type: "slopeIntercept", activation: "stanh" }, [[0, 1.5 * Math.atanh(0.5)]], [0, 1.7159 / 2]],
];

test.for(examples)("%j of %j", async ([options, rows, expected, weights = {}]) => {
  const { inputs, parameters, output } = layerOf(
    options,
    1,
    rows.map(({ length }) => [length]),
  );
  expect([...parameters.keys()]).toEqual(Object.keys(weights));
  const values: Values = new Map([
    ...inputs.map((x, i) => [x, rows[i]] as const),
    ...[...parameters].map(([name, x]) => [x, weights[name]] as const),
  ]);
  expect(await run([output], values)).toEqual([expected.map((value) => expect.closeTo(value, 9))]);
});

test("rows of zeros that the cost ignores have finite outputs, and no gradient", async () => {
  const cases = [
    ...recordings.map(([, recording]) => recording),
    ...examples.map(([options, rows]) => ({ options, inputs: rows.map(({ length }) => [length]) })),
    { options: { type: "samplingId" }, inputs: [[3]] },
  ];
  for (const one of cases) {
    const { inputs, slope, values, results } = replay(one);
    for (const variable of [...inputs, slope]) values.delete(variable);
    const [output, ...gradients] = await run(results, values);
    expect(
      output.every((value) => Number.isFinite(Math.fround(value))),
      one.options.type,
    ).toBe(true);
    expect(
      gradients.flat().filter((value) => value !== 0),
      one.options.type,
    ).toEqual([]);
  }
});

test("samplingId draws each place in proportion to its value", async () => {
  const [ROWS, ODDS] = [4000, [1, 0, 3, 6]];
  const { inputs, draws, output } = layerOf({ type: "samplingId" }, ROWS, [[ODDS.length]]);
  const random = new t.Random("draws");
  // The first rows meet the ends of the range.
  const uniform = [0, 1, 0, 0, 1, 1, 1, 1, ...t.range(draws[0].size - 8).map(() => random.uniform())];
  const [ids] = await run(
    [output],
    new Map([
      [inputs[0], t.range(ROWS).flatMap(() => ODDS)],
      [draws[0], uniform],
    ]),
  );
  for (const [place, odds] of ODDS.entries()) {
    const [chance, share] = [odds / 10, ids.filter((id) => id === place).length / ROWS];
    expect(Math.abs(share - chance)).toBeLessThanOrEqual(4 * Math.sqrt((chance * (1 - chance)) / ROWS));
  }
});

describe("augment, of an image with the lines 1 2 3 and 4 5 6", () => {
  /** Each row has a draw for its top, one for its left, and a coin. */
  async function augmented(options: object, rows: number[][], training = true) {
    const { inputs, draws, output } = layerOf({ type: "augment", ...options }, rows.length, [[1, 2, 3]], training);
    const values: Values = new Map([[inputs[0], rows.flatMap(() => [1, 2, 3, 4, 5, 6])]]);
    if (training) values.set(draws[0], rows.flat());
    return (await run([output], values))[0].join("");
  }

  test("mirrors each row by its own coin", async () => {
    const rows = [
      [0, 0, 0.49],
      [1, 1, 0.51],
    ];
    expect(await augmented({}, rows)).toBe("321654" + "123456");
    expect(await augmented({ flip: false }, rows)).toBe("123456" + "123456");
  });

  test("gives each offset an equal share of the draws", async () => {
    const rows = [
      [0, 0, 1],
      [0.33, 0.49, 1],
      [0.34, 0.51, 1],
      [0.67, 0.51, 0],
      [1, 1, 1],
    ];
    expect(await augmented({ size: 2, padding: 1 }, rows)).toBe("0001" + "0012" + "2356" + "6500" + "6000");
  });

  test("crops the centre outside training", async () => {
    expect(await augmented({ padding: 2 }, [[]], false)).toBe("123456");
    expect(await augmented({ size: [4, 1], padding: 1 }, [[]], false)).toBe("0250");
  });
});

const IMAGE = [4, 3, 5];
// prettier-ignore
const faults: [options: Options, inputs: number[][], option: string, message: string][] = [
  [{ type: "conv", filters: 6, size: 1, groups: 3 }, [IMAGE], "groups", "the 4 channels and 6 filters, found 3"],
  [{ type: "conv", filters: 3, size: 1, groups: 2 }, [IMAGE], "groups", "the 4 channels and 3 filters, found 2"],
  [{ type: "conv", filters: 1, size: 2, dilation: 3 }, [IMAGE], "size", "3 × 5, found 4 × 4"],
  [{ type: "convTranspose", filters: 1, size: 1, outputPadding: 1 }, [IMAGE], "outputPadding", "1 × 1, found 1 × 1"],
  [{ type: "convTranspose", filters: 1, size: 2, padding: 2 }, [IMAGE], "padding", "half of 4 × 6, found 2 × 2"],
  [{ type: "maxPool", size: 5, stride: 2, ceil: true }, [IMAGE], "size", "3 × 5, found 5 × 5"],
  [{ type: "crop", size: 4 }, [IMAGE], "size", "3 × 5, found 4 × 4"],
  [{ type: "crop", size: 2, offset: 2 }, [IMAGE], "offset", "at most [1, 3], found [2, 2]"],
  [{ type: "augment", size: 6, padding: 1 }, [IMAGE], "size", "5 × 7, found 6 × 6"],
  [{ type: "bilinearResize", size: 2 }, [[3]], "input", "an image, [channels, height, width], found [3]"],
  [{ type: "pad" }, [[3]], "input", "an image"],
  [{ type: "globalPool", mode: "max" }, [[3]], "input", "an image"],
  [{ type: "spp", levels: 1 }, [[3]], "input", "an image"],
  [{ type: "maxout", pieces: 3 }, [IMAGE], "pieces", "the 4 features or channels, found 3"],
  [{ type: "slice", start: 4 }, [IMAGE], "start", "less than the 4 features or channels, found 4"],
  [{ type: "slice", start: 1, size: 4 }, [IMAGE], "size", "at most the 3 from 1 on, found 4"],
  [{ type: "reshape", shape: [7, 9] }, [IMAGE], "shape", "60 values, as in [4, 3, 5], found [7, 9] of 63"],
  [{ type: "transpose" }, [[6]], "input", "a matrix or an image, found [6]"],
  [{ type: "concat", flatten: false }, [IMAGE, [4, 5, 3]], "input", "found [4, 3, 5] and [4, 5, 3]"],
  [{ type: "multiply" }, [[2], [1], [3]], "input", "equal or 1 along each axis, found [2] and [1] and [3]"],
  [{ type: "multiply" }, [IMAGE, [5]], "input", "found [4, 3, 5] and [5]; a vector lies along the channels"],
  [{ type: "multiply" }, [IMAGE, [3, 5]], "input", "the same number of axes, found [4, 3, 5] and [3, 5]"],
  [{ type: "dotProd" }, [[1], [3]], "input", "one shape, found [1] and [3]"],
  [{ type: "interpolation" }, [[1], [1], [3]], "input", "one shape, found [1] and [3]"],
  [{ type: "scaling" }, [[3], [1]], "input", "a first input of [1], found [3]"],
  [{ type: "multiplex" }, [[1], [3]], "input", "at least 2 inputs to choose from, found 1"],
  [{ type: "cosSim" }, [[3], [6]], "input", "a second input of 3 values, found [6]"],
  [{ type: "linearComb" }, [[2], [5]], "input", "2 vectors of one length, found 5 values"],
  [{ type: "convShift" }, [[3], [2]], "input", "an odd length, at most 3, found 2"],
  [{ type: "convShift" }, [[3], [5]], "input", "an odd length, at most 3, found 5"],
  [{ type: "clip" }, [[3]], "type", "a min, a max or both"],
  [{ type: "clip", min: 2, max: 1 }, [[3]], "max", "at least the min, 2, found 1"],
];

test.for(faults)("%j of %j is refused", ([options, inputs, option, message]) => {
  const fault = { name: "ModelError", path: [option], message: expect.stringContaining(message) };
  expect(() => layerOf(options, 2, inputs)).toThrow(expect.objectContaining(fault));
});
