// The update rules, with PyTorch's formulas and defaults. A rule is a graph over one element, so the same one runs in
// a lone trainer and on a server, on either device.

import { z } from "zod";
import { add, div, mul, sqrt, square, sub, type Tensor } from "../compute/index.js";
import { scheduleSchema } from "./schedules.js";

export interface Rule<Slot extends string = string, Scalar extends string = string> {
  /** The state kept for each weight, which starts at zero. */
  readonly slots: readonly Slot[];
  /** Numbers that change from step to step, worked out in float64 on the host. The first update has `count` 1. */
  scalars(rate: number, count: number): Record<Scalar, number>;
  update(now: Record<"weight" | "gradient" | Slot | Scalar, Tensor>): Record<"weight" | Slot, Tensor>;
}

const fraction = z.number().min(0).lt(1);

const shared = (defaults: { weightDecay: number }) => ({
  learningRate: z.number().min(0).default(0.001),
  weightDecay: z.number().min(0).default(defaults.weightDecay),
  clipNorm: z.number().positive().optional().describe("Scales the whole gradient down to at most this L2 norm."),
  schedule: scheduleSchema.optional(),
});

const moments = {
  beta1: fraction.default(0.9),
  beta2: fraction.default(0.999),
  epsilon: z.number().min(1e-30).default(1e-8),
};

const sgdSchema = z
  .strictObject({
    type: z.literal("sgd"),
    ...shared({ weightDecay: 0 }),
    momentum: fraction.default(0),
    nesterov: z.boolean().default(false),
  })
  .refine(({ nesterov, momentum }) => !nesterov || momentum > 0, {
    path: ["nesterov"],
    error: "expected a `momentum` above 0 with it",
  });
const adamSchema = z.strictObject({ type: z.literal("adam"), ...shared({ weightDecay: 0 }), ...moments });
const adamWSchema = z.strictObject({ type: z.literal("adamW"), ...shared({ weightDecay: 0.01 }), ...moments });

export const optimizerSchema = z.discriminatedUnion("type", [sgdSchema, adamSchema, adamWSchema]);
export type OptimizerOptions = z.output<typeof optimizerSchema>;

function descent(): Rule<never, "rate"> {
  return {
    slots: [],
    scalars: (rate) => ({ rate }),
    update: ({ weight, gradient, rate }) => ({ weight: sub(weight, mul(rate, gradient)) }),
  };
}

function descentWithMomentum({ momentum, nesterov }: z.output<typeof sgdSchema>): Rule<"velocity", "rate"> {
  return {
    slots: ["velocity"],
    scalars: (rate) => ({ rate }),
    update({ weight, gradient, velocity, rate }) {
      velocity = add(mul(velocity, momentum), gradient);
      const direction = nesterov ? add(gradient, mul(velocity, momentum)) : velocity;
      return { weight: sub(weight, mul(rate, direction)), velocity };
    },
  };
}

/** Kingma and Ba, 2015. */
function adam({
  beta1,
  beta2,
  epsilon,
}: Record<keyof typeof moments, number>): Rule<"mean" | "variance", "stepSize" | "correction"> {
  return {
    slots: ["mean", "variance"],
    scalars: (rate, count) => ({
      stepSize: rate / (1 - beta1 ** count),
      correction: 1 / Math.sqrt(1 - beta2 ** count),
    }),
    update({ weight, gradient, mean, variance, stepSize, correction }) {
      mean = add(mul(mean, beta1), mul(gradient, 1 - beta1));
      variance = add(mul(variance, beta2), mul(square(gradient), 1 - beta2));
      const direction = div(mean, add(mul(sqrt(variance), correction), epsilon));
      return { weight: sub(weight, mul(stepSize, direction)), mean, variance };
    },
  };
}

/** L2 regularisation: the decay joins the gradient, and so passes through the rule's state. */
function withL2(rule: Rule, decay: number): Rule {
  if (decay === 0) return rule;
  return { ...rule, update: (now) => rule.update({ ...now, gradient: add(now.gradient, mul(now.weight, decay)) }) };
}

/** The weight shrinks apart from the rule (Loshchilov and Hutter, 2019). */
function withDecoupledDecay(rule: Rule, decay: number): Rule {
  return {
    slots: rule.slots,
    scalars: (rate, count) => ({ ...rule.scalars(rate, count), shrink: 1 - rate * decay }),
    update: (now) => rule.update({ ...now, weight: mul(now.weight, now.shrink) }),
  };
}

export function ruleFor(options: OptimizerOptions): Rule {
  switch (options.type) {
    case "sgd":
      return withL2(options.momentum > 0 ? descentWithMomentum(options) : descent(), options.weightDecay);
    case "adam":
      return withL2(adam(options), options.weightDecay);
    case "adamW":
      return withDecoupledDecay(adam(options), options.weightDecay);
  }
}
