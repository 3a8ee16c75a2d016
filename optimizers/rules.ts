// The update rules, with PyTorch's formulas. A rule is a chain of transforms, each a graph over one element, that turns
// a gradient into a step. So the same rule runs in a lone trainer and on a server, on either device.

import {
  abs,
  add,
  ceilDiv,
  contiguous,
  div,
  less,
  max,
  min,
  mul,
  neg,
  pad,
  reshape,
  roundUp,
  sqrt,
  square,
  sub,
  sum,
  where,
} from "../compute/index.js";
import type { Tensor } from "../compute/index.js";
import { trackWindows } from "./averaging.js";
import type { ParameterShape } from "./blocks.js";
import { customRule } from "./custom.js";
import type { OptimizerOptions, OptionsOf } from "./options.js";

type Parameter = Pick<ParameterShape, "paramOptions">;

/** The options that may differ from one parameter to the next. */
export type Settings<Value = number> = Record<"learningRateScale" | "weightDecay" | "l1", Value>;

export function settingsOf({ weightDecay, l1 }: OptimizerOptions, { paramOptions }: Parameter): Settings {
  return {
    learningRateScale: paramOptions?.learningRateScale ?? 1,
    weightDecay: paramOptions?.weightDecay ?? weightDecay,
    l1: paramOptions?.l1 ?? l1,
  };
}

/** What one step of a rule sees and changes: the weight, its direction (at first the gradient), slots and scalars. */
type Values<Name extends string = string> = Record<"weight" | "direction" | "rate" | Name, Tensor>;

export interface Rule<Slot extends string = string, Scalar extends string = string> {
  /** The state kept for each weight. It starts at zero, but for `AVERAGES` and "pruned". Checkpoints use these names. */
  readonly slots: readonly Slot[];
  /** Numbers that change from step to step, worked out in float64 on the host. The first update has `count` 1. */
  scalars(count: number): Record<Scalar, number>;
  /** Returns the values that change. */
  update(now: Values<Slot | Scalar>, settings: Settings<Tensor>): Partial<Values<Slot>>;
}

function transform<Slot extends string = never, Scalar extends string = never>(
  parts: Pick<Rule<Slot, Scalar>, "update"> & Partial<Rule<Slot, Scalar>>,
): Rule {
  return { slots: [], scalars: () => ({}), ...parts };
}

function chain(...links: readonly (Rule | false)[]): Rule {
  const rules = links.filter((link) => link !== false);
  return {
    slots: rules.flatMap((rule) => rule.slots),
    scalars: (count) => Object.fromEntries(rules.flatMap((rule) => Object.entries(rule.scalars(count)))),
    update: (now, settings) =>
      rules.reduce((values, rule) => Object.assign({}, values, rule.update(values, settings)), now),
  };
}

const blend = (old: Tensor, value: Tensor, keep: number): Tensor => add(mul(old, keep), mul(value, 1 - keep));
const clamp = (x: Tensor, limit: Tensor | number): Tensor => max(min(x, limit), neg(limit));

export const softThreshold = (x: Tensor, by: Tensor): Tensor => sub(x, clamp(x, by));

/** State below this is stored as zero: an idle weight's would decay into the subnormals, which CPUs are slow at. */
const NEGLIGIBLE = 1e-35;

/** Flushes negligible optimizer state to zero. */
export const flushed = (vector: string, value: Tensor): Tensor =>
  vector === "weight" ? value : where(less(abs(value), NEGLIGIBLE), 0, value);

const clipValues = (limit: number): Rule =>
  transform({ update: ({ direction }) => ({ direction: clamp(direction, limit) }) });

const scaleRate = transform({ update: ({ rate }, { learningRateScale }) => ({ rate: mul(rate, learningRateScale) }) });

/** L2 regularisation: the decay joins the gradient, and so passes through the rule's state. */
const addDecay = transform({
  update: ({ direction, weight }, { weightDecay }) => ({ direction: add(direction, mul(weight, weightDecay)) }),
});

/** The weight shrinks apart from the gradient (Loshchilov and Hutter, 2019). */
const shrinkWeights = transform({
  update: ({ weight, rate }, { weightDecay }) => ({ weight: mul(weight, sub(1, mul(rate, weightDecay))) }),
});

const descend = transform({ update: ({ weight, direction, rate }) => ({ weight: sub(weight, mul(rate, direction)) }) });

/** L1 regularisation by soft thresholding, which gives exact zeros. */
const threshold = transform({
  update: ({ weight, rate }, { l1 }) => ({ weight: softThreshold(weight, mul(rate, l1)) }),
});

/** "pruned" is 1 for each weight that is held at zero. State from before it was pruned must not move it either. */
const holdPruned = transform({
  slots: ["pruned"],
  update: ({ weight, pruned }) => ({ weight: where(pruned, 0, weight) }),
});

/** The slots that start as copies of the weights. The first is the averaged model. */
export const AVERAGES = ["average", "recent"] as const;

function averageWeights(options: NonNullable<OptimizerOptions["average"]>): Rule {
  const towards = (mean: Tensor, weight: Tensor, share: Tensor): Tensor => add(mean, mul(sub(weight, mean), share));
  if ("decay" in options) {
    return transform({
      slots: ["average"],
      scalars: (count) => ({ ofAverage: count === 1 ? 1 : 1 - options.decay }),
      update: ({ weight, average, ofAverage }) => ({ average: towards(average, weight, ofAverage) }),
    });
  }
  const windowsAt = trackWindows(options);
  // "recent" is the mean of the open window, and "average" that of both.
  return transform({
    slots: AVERAGES,
    scalars(count) {
      const { closed, open, isFull } = windowsAt(count);
      return { ofRecent: 1 / open, ofAverage: 1 / (closed + open), isFull: Number(isFull) };
    },
    update({ weight, average, recent, ofRecent, ofAverage, isFull }) {
      recent = towards(recent, weight, ofRecent);
      return { recent, average: where(isFull, recent, towards(average, weight, ofAverage)) };
    },
  });
}

const addMomentum = (momentum: number, nesterov = false): Rule =>
  transform({
    slots: ["velocity"],
    update({ direction, velocity }) {
      velocity = add(mul(velocity, momentum), direction);
      return { velocity, direction: nesterov ? add(direction, mul(velocity, momentum)) : velocity };
    },
  });

/** Kingma and Ba, 2015, as is Adamax. */
const adam = ({ beta1, beta2, epsilon }: OptionsOf<"adam" | "adamW">): Rule =>
  transform({
    slots: ["mean", "variance"],
    scalars: (count) => ({ unbiasMean: 1 / (1 - beta1 ** count), unbiasRoot: 1 / Math.sqrt(1 - beta2 ** count) }),
    update({ direction, mean, variance, unbiasMean, unbiasRoot }) {
      mean = blend(mean, direction, beta1);
      variance = blend(variance, square(direction), beta2);
      return { mean, variance, direction: div(mul(mean, unbiasMean), add(mul(sqrt(variance), unbiasRoot), epsilon)) };
    },
  });

const adamax = ({ beta1, beta2, epsilon }: OptionsOf<"adamax">): Rule =>
  transform({
    slots: ["mean", "peak"],
    scalars: (count) => ({ unbiasMean: 1 / (1 - beta1 ** count) }),
    update({ direction, mean, peak, unbiasMean }) {
      mean = blend(mean, direction, beta1);
      peak = max(mul(peak, beta2), add(abs(direction), epsilon));
      return { mean, peak, direction: div(mul(mean, unbiasMean), peak) };
    },
  });

/** Duchi, Hazan and Singer, 2011. */
const adagrad = ({ initialAccumulator, epsilon }: OptionsOf<"adagrad" | "rowwiseAdagrad">): Rule =>
  transform({
    slots: ["squares"],
    update({ direction, squares }) {
      squares = add(squares, square(direction));
      return { squares, direction: div(direction, add(sqrt(add(squares, initialAccumulator)), epsilon)) };
    },
  });

/** The one slot that has a value for each row of a table, rather than for each weight. */
export const ROW_SLOT = "rowSquares";

/** The longest sum whose order no device makes depend on the number of rows, and so on the number of servers. */
const MAX_SUM = 1024;

function rowMean(x: Tensor): Tensor {
  const [rows, size] = x.shape;
  const depth = Math.min(size, MAX_SUM);
  // A sum through padding that is not stored would be shared among threads by the number of rows.
  const padded = size % depth === 0 ? x : contiguous(pad(x, 1, 0, roundUp(size, depth) - size));
  const parts = sum(reshape(padded, [rows, ceilDiv(size, depth), depth]), [2]);
  return div(reshape(sum(reshape(parts, [rows, ceilDiv(size, depth)]), [1]), [rows, 1]), size);
}

/** Adagrad with one accumulator for each row, of the mean of its squares, as in FBGEMM and TorchRec. */
const rowwiseAdagrad = ({ initialAccumulator, epsilon }: OptionsOf<"rowwiseAdagrad">): Rule =>
  transform({
    slots: [ROW_SLOT],
    update({ direction, rowSquares }) {
      rowSquares = add(rowSquares, rowMean(square(direction)));
      return { rowSquares, direction: div(direction, add(sqrt(add(rowSquares, initialAccumulator)), epsilon)) };
    },
  });

/**
 * FTRL-Proximal (McMahan and others, 2013), which solves for the weight with both regularisers. "linear" is their z
 * times the rate, so that the rate may change, or be zero.
 */
const ftrl = ({ initialAccumulator, beta }: OptionsOf<"ftrl">): Rule =>
  transform({
    slots: ["squares", "linear"],
    update({ weight, direction, rate, squares: old, linear }, { weightDecay, l1 }) {
      const squares = add(old, square(direction));
      const [before, root] = [old, squares].map((total) => add(sqrt(add(total, initialAccumulator)), beta));
      // Until its first gradient, a weight is where it began, not at zero.
      linear = where(old, linear, neg(mul(before, weight)));
      linear = sub(add(linear, mul(rate, direction)), mul(sub(root, before), weight));
      weight = div(softThreshold(neg(linear), mul(rate, l1)), add(root, mul(rate, weightDecay)));
      return { squares, linear, weight };
    },
  });

/** Paddle's variant: the first square counts in full, and epsilon lies under the root. */
const decayedAdagrad = ({ rho, epsilon }: OptionsOf<"decayedAdagrad">): Rule =>
  transform({
    slots: ["variance"],
    scalars: (count) => ({ share: count === 1 ? 1 : 1 - rho }),
    update({ direction, variance, share }) {
      variance = add(mul(variance, rho), mul(square(direction), share));
      return { variance, direction: div(direction, sqrt(add(variance, epsilon))) };
    },
  });

/** Zeiler, 2012. */
const adadelta = ({ rho, epsilon }: OptionsOf<"adadelta">): Rule =>
  transform({
    slots: ["variance", "moves"],
    update({ direction, variance, moves }) {
      variance = blend(variance, square(direction), rho);
      direction = mul(direction, sqrt(div(add(moves, epsilon), add(variance, epsilon))));
      return { variance, direction, moves: blend(moves, square(direction), rho) };
    },
  });

const rmsprop = ({ alpha, epsilon, centered }: OptionsOf<"rmsprop">): Rule =>
  transform({
    slots: centered ? ["variance", "mean"] : ["variance"],
    update(now) {
      const variance = blend(now.variance, square(now.direction), alpha);
      const mean = centered ? blend(now.mean, now.direction, alpha) : undefined;
      // Rounding can take the difference below zero.
      const spread = mean ? max(sub(variance, square(mean)), 0) : variance;
      return { variance, mean, direction: div(now.direction, add(sqrt(spread), epsilon)) };
    },
  });

function directionRule(options: Exclude<OptimizerOptions, { type: "ftrl" }>, hasRows: boolean): Rule | false {
  switch (options.type) {
    case "sgd":
      return options.momentum > 0 && addMomentum(options.momentum, options.nesterov);
    case "adam":
    case "adamW":
      return adam(options);
    case "adamax":
      return adamax(options);
    case "adagrad":
      return adagrad(options);
    case "rowwiseAdagrad":
      return hasRows ? rowwiseAdagrad(options) : adagrad(options);
    case "decayedAdagrad":
      return decayedAdagrad(options);
    case "adadelta":
      return adadelta(options);
    case "rmsprop":
      return chain(rmsprop(options), options.momentum > 0 && addMomentum(options.momentum));
    case "custom":
      return customRule(options);
  }
}

/** If it `hasRows`, the rule is for a table, and sees [rows, size]. Otherwise it sees a flat vector. */
export function createRule(options: OptimizerOptions, parameters: readonly Parameter[], hasRows = false): Rule {
  const { type, clipValue, average } = options;
  const settings = parameters.map((parameter) => settingsOf(options, parameter));
  return chain(
    settings.some(({ learningRateScale }) => learningRateScale !== 1) && scaleRate,
    clipValue !== undefined && clipValues(clipValue),
    options.type === "ftrl"
      ? ftrl(options)
      : chain(
          settings.some(({ weightDecay }) => weightDecay > 0) && (type === "adamW" ? shrinkWeights : addDecay),
          directionRule(options, hasRows),
          descend,
          settings.some(({ l1 }) => l1 > 0) && threshold,
        ),
    parameters.some(({ paramOptions }) => paramOptions?.prune) && holdPruned,
    average !== undefined && averageWeights(average),
  );
}
