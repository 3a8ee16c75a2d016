// A penalized linear model, as XGBoost's gblinear states it. There are F features and K groups, one for each output.
// `weights` is K × F, as PyTorch lays them out, and then the K biases.

/** `squared` is half the squared error. It and `logistic` have a label for each group, and `softmax` one class. */
export type Loss = "squared" | "logistic" | "softmax";

export interface Problem {
  readonly loss: Loss;
  readonly features: number;
  readonly groups: number;
  /** Added to every margin. */
  readonly base: number;
  /** The penalties times the rows' total weight, since losses are summed. */
  readonly l1: number;
  readonly l2: number;
  readonly rate: number;
  readonly positiveWeight: number;
}

/** Training rows, in CSR form. */
export interface Examples {
  /** Row i is entries starts[i] up to starts[i + 1]. An entry is two words: its feature, and the bits of its f32. */
  readonly starts: Uint32Array;
  readonly entries: Uint32Array;
  readonly labels: Float32Array;
  readonly rowWeights: Float32Array;
}

/** Names the rows if they do not fit a device. */
export const SLICE_LABEL = "a slice of the rows (more cluster.slices make each smaller)";

/** The floor on a row's curvature, and the curvature below which a feature is left alone. */
export const MIN_ROW_CURVATURE = 1e-16;
export const MIN_CURVATURE = 1e-5;

/** Newton's step for one weight, given its summed gradient and curvature. Under L1 it stops at zero. */
export function newtonStep({ l1, l2 }: Problem, gradient: number, curvature: number, weight: number): number {
  if (curvature < MIN_CURVATURE) return 0;
  const g = gradient + l2 * weight;
  const h = curvature + l2;
  return weight - g / h >= 0 ? Math.max(-(g + l1) / h, -weight) : Math.min(-(g - l1) / h, -weight);
}

/**
 * Some rows on a device, with each one's gradient g and curvature h for each group. Within a round h stays as `computeGradients`
 * left it, and g follows the weights along h, so the groups do not affect one another. Every result is a sum over the
 * rows. Lists of features, and of what belongs to them, hold the same number for each group, one group after another.
 */
export interface Partition {
  /** Sets g and h. Returns the loss, and then Σg and Σh for each group. */
  computeGradients(weights: Float32Array): Promise<Float64Array>;
  /** Σg·x and Σh·x² for each feature from `first` up to `end`. Under shotgun those are one of its blocks. */
  featureGradHess(first: number, end: number): Promise<Float64Array>;

  /** For the j-th of each group's features: Σh·xⱼ·xₖ for each k up to j, and then Σg·xⱼ. See `gramRow`. */
  gram(features: Uint32Array): Promise<Float64Array>;
  /** Updates g for a change of some weights. */
  update(features: Uint32Array, changes: Float32Array): Promise<void>;

  /** Keeps u = X·direction for a block, and returns each group's Σh·u² and Σh·u. */
  project(first: number, direction: Float32Array): Promise<Float64Array>;
  /** Updates g for a change of the margins by a·u + b, given each group's a and b. */
  advance(lengths: Float32Array): Promise<void>;

  /** For a partition that has all the rows: steps each of `order` in turn, in place. */
  sweep?(weights: Float32Array, order: Uint32Array): void;
  /** For such a partition: a whole round, from the biases' step to `computeGradients`. */
  round?(weights: Float32Array, start: RoundStart): Promise<Float64Array>;
}

export interface RoundStart {
  /** The biases' step, for `advance`. */
  readonly shifts: Float32Array;
  /** Each group's Σg and Σh after that, or zeros if there is no bias. */
  readonly totals: Float32Array;
  /** The order of features or blocks, unless the selector goes by the gradients. */
  readonly order?: Uint32Array;
}

/** Where feature j starts in a group's result of `gram`, which is `gramRow(count)` long. */
export const gramRow = (j: number): number => (j * (j + 3)) / 2;

/** The features that exchange their sums at once, between slices. */
export const GRAM_BLOCK = 64;
