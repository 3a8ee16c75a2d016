// The options of the linear solvers, under XGBoost's names too.

import { z } from "zod";
import { nonNegative, penalties } from "../param-options.js";

const linearShape = {
  learningRate: nonNegative.describe("The share of each step that is taken. By default 0.5, or for shotgun 1."),
  ...penalties,
  selector: z.enum(["cyclic", "shuffle", "random", "greedy", "thrifty"]).describe("The order of the features."),
  topK: z.int().min(0).describe("For greedy and thrifty: the most features in a round, or 0 for no limit."),
  tolerance: nonNegative.describe("Stops after a round that moves no weight by more than this, unless it is 0."),
  baseScore: z.number().describe("The prediction before any round. By default, the labels' mean."),
  positiveWeight: nonNegative.describe("Multiplies the loss of rows whose label is 1, but not the total weight."),
};
const LINEAR_DEFAULTS = { l1: 0, l2: 0, selector: "cyclic", topK: 0, tolerance: 0 } as const;

const XGBOOST_NAMES = {
  eta: "learningRate",
  learning_rate: "learningRate",
  alpha: "l1",
  reg_alpha: "l1",
  lambda: "l2",
  reg_lambda: "l2",
  feature_selector: "selector",
  top_k: "topK",
  base_score: "baseScore",
  scale_pos_weight: "positiveWeight",
} as const;

type LinearSettings = z.output<z.ZodObject<typeof linearShape>>;
export type LinearOptions = Omit<LinearSettings, "baseScore" | "positiveWeight"> &
  Partial<LinearSettings> & { type: "coordinateDescent" | "shotgun" };

const aliases = Object.entries(XGBOOST_NAMES).map(([alias, name]) => [
  alias,
  linearShape[name].describe(`XGBoost's name for \`${name}\`.`).optional(),
]);

/** XGBoost's names become ours, so nothing after this, a saved job included, knows them. */
export const linearSchema = z
  .strictObject({
    type: z.literal(["coordinateDescent", "shotgun"]),
    ...z.object(linearShape).partial().shape,
    ...(Object.fromEntries(aliases) as Record<keyof typeof XGBOOST_NAMES, z.ZodOptional>),
    updater: z.enum(["coord_descent", "shotgun"]).optional().describe("XGBoost's name for `type`."),
  })
  .transform(({ updater, ...given }, context): LinearOptions => {
    const refuse = (key: string, message: string): void => context.addIssue({ code: "custom", path: [key], message });
    const written = new Map<string, string>();
    const settings = Object.entries(given).map(([key, value]) => {
      const name = (XGBOOST_NAMES as Record<string, string | undefined>)[key] ?? key;
      if (written.has(name)) refuse(key, `means the same as ${written.get(name)}; give only one`);
      written.set(name, key);
      return [name, value];
    });
    const options = { ...LINEAR_DEFAULTS, ...Object.fromEntries(settings) } as LinearOptions;
    if (updater === "shotgun") options.type = "shotgun";
    else if (updater && options.type === "shotgun") refuse("updater", 'expected "shotgun", as the type is');
    // Shotgun shortens its own steps.
    if (!written.has("learningRate")) options.learningRate = options.type === "shotgun" ? 1 : 0.5;
    const { type, selector, topK, learningRate } = options;
    if (type === "shotgun" && selector !== "cyclic" && selector !== "shuffle")
      refuse(written.get("selector")!, `expected "cyclic" or "shuffle" for shotgun, found "${selector}"`);
    if (type === "shotgun" && learningRate > 1)
      refuse(written.get("learningRate")!, `expected at most 1 for shotgun, found ${learningRate}`);
    if (topK > 0 && selector !== "greedy" && selector !== "thrifty")
      refuse(written.get("topK")!, `needs the selector greedy or thrifty, but it is ${selector}`);
    return options;
  });
