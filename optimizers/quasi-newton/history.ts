// One shard of L-BFGS's vectors, and the operations that its search asks for. Sums are in float64, and are given block by
// block, so their total does not depend on the number of shards.

import { ceilDiv, range } from "../../compute/index.js";
import { overlap, type Span } from "../../util/index.js";
import { BLOCK_SIZE, type ParameterLayout } from "../blocks.js";
import type { QuasiNewtonOptions } from "./options.js";

/** Each kind, with the vectors and the scalars that it takes. */
export const OPERATIONS = {
  /** first = a·second + b·third. */
  COMBINE: { vectors: 3, scalars: 2 },
  DOT: { vectors: 2, scalars: 0 },
  /** Adds the L2 term to trialGradient, and gives the penalty of trial. */
  PENALIZE: { vectors: 0, scalars: 0 },
  /** direction = the steepest descent from weight. */
  STEEPEST_DESCENT: { vectors: 0, scalars: 0 },
  /** Keeps direction from taking a penalized weight off zero, unless the steepest descent does that too. */
  FIX_DIRECTION_SIGNS: { vectors: 0, scalars: 0 },
  /** trial = weight + a·direction, where a penalized weight that would cross zero stays there. */
  TRIAL_STEP: { vectors: 0, scalars: 1 },
  /** The objective's slope from weight along the vector. */
  DIRECTIONAL_DERIVATIVE: { vectors: 1, scalars: 0 },
} as const;

export interface Operation {
  readonly kind: keyof typeof OPERATIONS;
  readonly vectors: string[];
  readonly scalars: number[];
}

/** What a checkpoint keeps beside the accepted weights: their gradient, the next direction, and the latest changes of both. */
export const slotsOf = ({ history }: QuasiNewtonOptions): string[] => [
  "gradient",
  "direction",
  ...range(history).flatMap((pair) => [`s${pair}`, `y${pair}`]),
];

const isBias = (name: string): boolean => /\.bias[^.]*$/.test(name);

/** One block's part of an operation. */
type BlockWork = (from: number, to: number, l1: number, l2: number) => number | void;

export class LbfgsHistory {
  /** The slots, "weight", and the "trial" weights of the pass under way with their "trialGradient". */
  readonly vectors: ReadonlyMap<string, Float32Array>;
  readonly #penalties: readonly { l1: number; l2: number }[];

  constructor(options: QuasiNewtonOptions, layout: ParameterLayout, span: Span) {
    const names = ["weight", "trial", "trialGradient", ...slotsOf(options)];
    this.vectors = new Map(names.map((name) => [name, new Float32Array(span.size)]));
    this.#penalties = layout.parameters.flatMap(({ name, paramOptions, ...place }) => {
      const { l1, l2 } = isBias(name) ? { l1: 0, l2: 0 } : options;
      const penalty = { l1: paramOptions?.l1 ?? l1, l2: paramOptions?.weightDecay ?? l2 };
      return range(ceilDiv(overlap(place, span).size, BLOCK_SIZE)).map(() => penalty);
    });
  }

  /** Returns each block's part of the result, or nothing if there is none. */
  run(operation: Operation): number[] {
    const work = this.#workOf(operation);
    return this.#penalties.flatMap(
      ({ l1, l2 }, block) => work(block * BLOCK_SIZE, (block + 1) * BLOCK_SIZE, l1, l2) ?? [],
    );
  }

  #workOf({ kind, vectors, scalars: [a, b] }: Operation): BlockWork {
    const [first, second, third] = vectors.map((name) => this.vectors.get(name)!);
    const { weight, gradient, direction, trial, trialGradient } = Object.fromEntries(this.vectors);
    /** The pseudo-gradient: at zero, the subgradient of smallest size (Andrew and Gao, 2007). */
    const pseudoGradient = (i: number, l1: number): number =>
      weight[i] === 0
        ? gradient[i] - Math.max(-l1, Math.min(l1, gradient[i]))
        : gradient[i] + l1 * Math.sign(weight[i]);

    const works: Record<Operation["kind"], BlockWork> = {
      COMBINE(from, to) {
        for (let i = from; i < to; i++) first[i] = a * second[i] + b * third[i];
      },
      DOT(from, to) {
        let sum = 0;
        for (let i = from; i < to; i++) sum += first[i] * second[i];
        return sum;
      },
      PENALIZE(from, to, l1, l2) {
        let sum = 0;
        for (let i = from; i < to; i++) {
          trialGradient[i] += l2 * trial[i];
          sum += l1 * Math.abs(trial[i]) + (l2 * trial[i] * trial[i]) / 2;
        }
        return sum;
      },
      STEEPEST_DESCENT(from, to, l1) {
        for (let i = from; i < to; i++) direction[i] = -pseudoGradient(i, l1);
      },
      // The paper aligns every weight. On a9a, that takes over twice the passes.
      FIX_DIRECTION_SIGNS(from, to, l1) {
        for (let i = from; i < to && l1 > 0; i++)
          if (weight[i] === 0 && direction[i] * pseudoGradient(i, l1) >= 0) direction[i] = 0;
      },
      TRIAL_STEP(from, to, l1) {
        for (let i = from; i < to; i++) {
          const moved = a === 0 ? weight[i] : weight[i] + a * direction[i];
          trial[i] = l1 > 0 && moved * weight[i] < 0 ? 0 : moved;
        }
      },
      DIRECTIONAL_DERIVATIVE(from, to, l1) {
        let sum = 0;
        for (let i = from; i < to; i++) sum += first[i] * pseudoGradient(i, l1);
        return sum;
      },
    };
    return works[kind];
  }
}
