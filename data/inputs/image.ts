// The `image` input: a photo named by its path, as bytes of shape [channels, height, width].

import { z } from "zod";
import { product } from "../../compute/index.js";
import { CellError } from "../cells/cell.js";
import { columnField, savedColumnsSchema } from "../cells/columns.js";
import { limits } from "../limits.js";
import { FixedStore } from "../store.js";
import { randomBytes } from "./dense.js";
import { type Encoder, type Fetched, type Input, type InputType, prefitted, soleColumn } from "./input.js";

const sideSchema = z.int().positive();

const perChannel = (value: z.ZodNumber): z.ZodType<number | number[]> => z.union([value, z.array(value)]);

export const imageSchema = z
  .strictObject({
    type: z.literal("image").describe("A PNG, JPEG, WebP or TIFF file, whose path is relative to the data file."),
    column: columnField,
    size: z
      .union([sideSchema, z.tuple([sideSchema, sideSchema])])
      .describe("The pixels on each side, or [height, width], to which every image is resized."),
    channels: z.literal([1, 3]).default(3).describe("Grey, or red, green and blue."),
    fit: z
      .enum(["crop", "pad", "stretch"])
      .default("crop")
      .describe(
        "How an image of other proportions is fitted: by keeping its centre, with black bars, or by distortion.",
      ),
    resample: z
      .enum(["lanczos", "bilinear", "bicubic", "nearest"])
      .optional()
      .describe("Reads and resizes as Pillow does, with this filter. Set it for weights that were trained in Python."),
    mean: perChannel(z.number().min(0).max(1, "expected at most 1, since pixels are first divided by 255"))
      .optional()
      .describe("Subtracted from pixels, which run from 0 to 1: one number, or one for each channel."),
    deviation: perChannel(z.number().positive().max(1, "expected at most 1, since pixels are first divided by 255"))
      .optional()
      .describe("What pixels are then divided by: one number, or one for each channel."),
  })
  .superRefine((options, context) => {
    if (product(shapeOf(options)) > limits.rowSize) {
      context.addIssue({ code: "custom", path: ["size"], message: `a row holds at most ${limits.rowSize} numbers` });
    }
    for (const key of ["mean", "deviation"] as const) {
      const given = options[key];
      if (!Array.isArray(given) || given.length === options.channels) continue;
      const message = `expected a number for each of the ${options.channels} channels, found ${given.length}`;
      context.addIssue({ code: "custom", path: [key], message });
    }
  });
type Options = z.output<typeof imageSchema>;

export const imageEncodingSchema = z.strictObject({
  type: z.literal("image"),
  shape: z.tuple([z.literal([1, 3]), sideSchema, sideSchema]),
  placement: savedColumnsSchema.optional(),
});
type Encoding = z.output<typeof imageEncodingSchema>;

export const imageInput: InputType<Options, Encoding> = {
  createFitter(binding) {
    soleColumn(binding);
    return prefitted(encodingFromOptions(binding));
  },
  encodingFromOptions,
  createStore: (_options, { shape }) => new FixedStore(Uint8Array, product(shape)),
  createFetcher: (options, { shape }) => ({
    bytes: product(shape),
    fetch: async (file, column) => (await import("./pixels.js")).readPixels(file, column, shape, options),
  }),
  createEncoder: fetchedEncoder,
  randomize: (values, _encoding, random) => randomBytes(values, random),
  spec({ mean, deviation }, { shape }) {
    const each = (given: number | number[]): number[] =>
      Array.isArray(given) ? given : Array<number>(shape[0]).fill(given);
    const isPlain = mean === undefined && deviation === undefined;
    const normalize = isPlain ? undefined : { mean: each(mean ?? 0), deviation: each(deviation ?? 1) };
    return { type: "dense", shape, dtype: "uint8", divideBy: 255, normalize };
  },
};

/** Stores what the input's fetcher has read. */
export function fetchedEncoder({ name }: Input<unknown>): Encoder {
  return {
    encode(row, store) {
      const pixels = (row.at(-1) as Fetched).get(name)!;
      if (pixels instanceof CellError) throw pixels;
      store.push(pixels);
    },
    report: () => [],
  };
}

function encodingFromOptions({ options }: Input<Options>): Encoding {
  return { type: "image", shape: shapeOf(options) };
}

function shapeOf({ channels, size }: { channels: 1 | 3; size: number | [number, number] }): Encoding["shape"] {
  return [channels, ...sidesOf(size)];
}

export function sidesOf(size: number | [number, number]): [height: number, width: number] {
  return typeof size === "number" ? [size, size] : size;
}
