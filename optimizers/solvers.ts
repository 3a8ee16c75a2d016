// The options of the solvers, which update once a pass, and of a job's `optimizer`, which is one of them or a rule.

import { z } from "zod";
import { type OptimizerOptions, optimizerSchema } from "./options.js";

const amount = z.number().min(0);
const penalties = {
  l1: amount.describe("Adds this times the weights' L1 norm to the mean loss. Biases are free."),
  l2: amount.describe("Adds half of this times their squared L2 norm."),
};

const linearShape = {
  learningRate: amount.describe("The share of each step that is taken. By default 0.5, or for shotgun 1."),
  ...penalties,
  selector: z.enum(["cyclic", "shuffle", "random", "greedy", "thrifty"]).describe("The order of the features."),
  topK: z.int().min(0).describe("For greedy and thrifty: the most features in a round, or 0 for no limit."),
  tolerance: amount.describe("Stops after a round that moves no weight by more than this, unless it is 0."),
  baseScore: z.number().describe("The prediction before any round. By default, the labels' mean."),
  positiveWeight: amount.describe("Multiplies the loss of rows whose label is 1, but not the total weight."),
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
const linearSchema = z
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

const fraction = z.number().positive().lt(1);

function quasiNewton<const Type extends string, L1 extends z.ZodType<number>>(type: Type, l1: L1) {
  return z.strictObject({
    type: z.literal(type),
    l1,
    l2: penalties.l2.default(0),
    history: z.int().positive().max(100).default(10).describe("The past updates that L-BFGS keeps."),
    c1: fraction.default(1e-4).describe("The share of the expected decrease that a pass must reach to be accepted."),
    backoff: fraction.default(0.5).describe("Multiplies the step after a pass is rejected."),
    maxBackoffs: z.int().positive().default(60).describe("The most rejections in a row before a restart."),
    tolerance: amount.default(1e-7).describe("Stops when five accepted passes each gain less than this share."),
  });
}

const owlqnSchema = quasiNewton("owlqn", penalties.l1.default(0));
const lbfgsSchema = quasiNewton("lbfgs", z.literal(0, "expected 0, or the type owlqn").default(0));
export type QuasiNewtonOptions = z.output<typeof owlqnSchema | typeof lbfgsSchema>;

export const methodSchema = z.discriminatedUnion("type", [
  ...optimizerSchema.options,
  linearSchema,
  owlqnSchema,
  lbfgsSchema,
]);
export type Method = OptimizerOptions | LinearOptions | QuasiNewtonOptions;

export const nameOfMethod = (method: Method): string => (method.type === "custom" ? method.definition : method.type);

export const isLinear = (method: Method): method is LinearOptions =>
  method.type === "coordinateDescent" || method.type === "shotgun";

export const isQuasiNewton = (method: Method): method is QuasiNewtonOptions =>
  method.type === "owlqn" || method.type === "lbfgs";

export const isSolver = (method: Method): method is LinearOptions | QuasiNewtonOptions =>
  isLinear(method) || isQuasiNewton(method);

/** What updates the weights after each batch. Under a solver that is a rule which has no state and moves nothing. */
export const stepRuleOf = (method: Method): OptimizerOptions =>
  isSolver(method) ? optimizerSchema.parse({ type: "sgd", learningRate: 0 }) : method;

/** What a solver knows after a pass. */
export interface PassObjective {
  /** The job's cost over all rows, and the penalized loss that the solver lowers. */
  readonly cost: number;
  readonly objective: number;
}
