// The `mask` input: a class for each pixel, from a PNG file named by its path. A pixel is kept as 1 more than its class,
// so that the zeros which pad an image mean no class.

import { z } from "zod";
import { product, range } from "../../compute/index.js";
import { savedColumnsSchema } from "../cells/columns.js";
import { limits } from "../limits.js";
import { FixedStore } from "../store.js";
import { fetchedEncoder, imageSchema, sidesOf } from "./image.js";
import { type Input, type InputType, prefitted, soleColumn } from "./input.js";

const MAX_CLASSES = 255;

const pixelSchema = z.int().min(0).max(65_535);
const namesSchema = z.array(z.string().min(1)).min(2).max(MAX_CLASSES);
const { column, size, fit } = imageSchema.shape;

export const maskSchema = z
  .strictObject({
    type: z
      .literal("mask")
      .describe("A PNG file with a class for each pixel, whose path is relative to the data file."),
    column,
    size: size.describe("The pixels on each side, or [height, width], of the model's output before any crop."),
    classes: z
      .union([z.int().min(2).max(MAX_CLASSES), namesSchema])
      .describe(`The number of classes, at most ${MAX_CLASSES}, or their names.`),
    values: z
      .array(pixelSchema)
      .optional()
      .describe("The pixel value of each class, such as [0, 255]. By default they are 0, 1, 2 and so on."),
    ignore: z
      .union([pixelSchema, z.array(pixelSchema)])
      .optional()
      .describe("The pixel value or values that count for nothing in the cost and the scores."),
    fit: fit.describe("As the image's. The bars of `pad` are ignored."),
  })
  .superRefine(({ size, classes, values }, context) => {
    const refuse = (key: string, message: string): void => context.addIssue({ code: "custom", path: [key], message });
    const names = namesOf(classes);
    if (product(sidesOf(size)) > limits.rowSize) refuse("size", `a row holds at most ${limits.rowSize} numbers`);
    if (new Set(names).size < names.length) refuse("classes", "expected each name once");
    if (values && (values.length !== names.length || new Set(values).size < values.length))
      refuse("values", `expected a value of its own for each of the ${names.length} classes`);
  });
type Options = z.output<typeof maskSchema>;

export const maskEncodingSchema = z.strictObject({
  type: z.literal("mask"),
  shape: z.tuple([z.literal(1), z.int().positive(), z.int().positive()]),
  classes: namesSchema,
  placement: savedColumnsSchema.optional(),
});
type Encoding = z.output<typeof maskEncodingSchema>;

export const maskInput: InputType<Options, Encoding> = {
  createFitter(binding) {
    soleColumn(binding);
    return prefitted(encodingFromOptions(binding));
  },
  encodingFromOptions,
  createStore: (_options, { shape }) => new FixedStore(Uint8Array, product(shape)),
  createFetcher({ values, ignore = [], fit }, { shape, classes }) {
    const codes = new Map((values ?? range(classes.length)).map((value, i) => [value, i + 1]));
    for (const value of [ignore].flat()) codes.set(value, 0);
    return {
      bytes: product(shape),
      fetch: async (file, at) => (await import("./mask-pixels.js")).readMask(file, at, shape.slice(1), fit, codes),
    };
  },
  createEncoder: fetchedEncoder,
  randomize(values, { classes }, random) {
    for (let at = 0; at < values.length; at++) values[at] = 1 + random.below(classes.length);
  },
  spec: (_options, { shape, classes }) => ({ type: "dense", shape, dtype: "uint8", divideBy: 1, maskClasses: classes }),
  tokenNames: (_options, { classes }) => ({ names: classes, separator: " " }),
};

function namesOf(classes: number | string[]): string[] {
  return typeof classes === "number" ? range(Math.min(classes, MAX_CLASSES)).map(String) : classes;
}

function encodingFromOptions({ options }: Input<Options>): Encoding {
  return { type: "mask", shape: [1, ...sidesOf(options.size)], classes: namesOf(options.classes) };
}
