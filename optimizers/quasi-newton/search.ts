// L-BFGS with a backtracking line search, and under L1 its orthant-wise form, OWL-QN. Each pass over the data is one trial.
// The vectors may be anywhere: only their dot products come here.

import { z } from "zod";
import { range } from "../../compute/index.js";
import type { Operation } from "./history.js";
import type { QuasiNewtonOptions } from "./options.js";

/** All that a search needs to resume, beside the history's slots. */
export const searchStateSchema = z.object({
  /** The objectives of the latest accepted passes, the newest last. */
  objectives: z.array(z.number()),
  /** The numbers of the slots that hold pairs, the newest last. */
  pairs: z.array(z.int().min(0)),
  /** The next trial's step length. */
  step: z.number(),
  rejections: z.int().min(0),
});
export type SearchState = z.output<typeof searchStateSchema>;

/** Runs operations in order on all shards, and returns the total of each. */
type Operate = (operations: readonly Operation[]) => Promise<number[]>;

interface TrialResult {
  readonly isAccepted: boolean;
  readonly isConverged: boolean;
  readonly objective: number;
}

/** The number of accepted passes that `tolerance` applies to. */
const WINDOW = 5;

/** A cost that is summed from f32 cannot show a smaller share of change. */
const RESOLUTION = 2 ** -24;

const operation = (kind: Operation["kind"], vectors: string[] = [], scalars: number[] = []): Operation => ({
  kind,
  vectors,
  scalars,
});
const dot = (a: string, b: string): Operation => operation("DOT", [a, b]);
const combine = (into: string, a: number, first: string, b = 0, second = first): Operation =>
  operation("COMBINE", [into, first, second], [a, b]);

export class LbfgsSearch {
  constructor(
    private readonly options: QuasiNewtonOptions,
    private readonly operate: Operate,
    public state: SearchState = { objectives: [], pairs: [], step: 0, rejections: 0 },
  ) {}

  /** Sets the weights of the next pass. */
  async propose(): Promise<void> {
    await this.operate([operation("TRIAL_STEP", [], [this.state.step])]);
  }

  /** Takes the pass's mean cost, once its gradient is in place. The first pass is accepted if it is finite. */
  async evaluateTrial(cost: number): Promise<TrialResult> {
    const { objectives } = this.state;
    // The direction is needed again if the pass is rejected, so the move is measured from both its ends.
    const [penalty, squares, ahead, behind] = await this.operate([
      operation("PENALIZE"),
      dot("trialGradient", "trialGradient"),
      operation("DIRECTIONAL_DERIVATIVE", ["trial"]),
      operation("DIRECTIONAL_DERIVATIVE", ["weight"]),
    ]);
    const objective = cost + penalty;
    const last = objectives.at(-1) ?? Infinity;
    const isLower =
      objectives.length === 0 || (objective < last && objective <= last + this.options.c1 * (ahead - behind));
    const isAccepted = Number.isFinite(objective + squares) && isLower;
    const isConverged = await (isAccepted ? this.#accept(objective) : this.#reject((behind - ahead) / Math.abs(last)));
    return { isAccepted, objective, isConverged };
  }

  /** Returns whether the search is over, as does `#reject`. */
  async #accept(objective: number): Promise<boolean> {
    const { history, tolerance } = this.options;
    let { pairs } = this.state;
    if (this.state.objectives.length > 0) {
      pairs = pairs.slice(Number(pairs.length === history));
      const free = range(history).find((pair) => !pairs.includes(pair))!;
      const s = `s${free}`;
      const y = `y${free}`;
      const [, , sy, ss, yy] = await this.operate([
        combine(s, 1, "trial", -1, "weight"),
        combine(y, 1, "trialGradient", -1, "gradient"),
        dot(s, y),
        dot(s, s),
        dot(y, y),
      ]);
      // Where the loss is not convex, a pair may show no curvature to learn from.
      if (sy > 1e-8 * Math.sqrt(ss * yy)) pairs = [...pairs, free];
    }
    await this.operate([combine("weight", 1, "trial"), combine("gradient", 1, "trialGradient")]);
    const objectives = [...this.state.objectives, objective].slice(-WINDOW - 1);
    this.state = { ...this.state, objectives };
    const hasStalled =
      objectives.length > WINDOW && objectives[0] - objective < WINDOW * tolerance * Math.abs(objective);
    return !(await this.#findDirection(pairs)) || hasStalled;
  }

  /** `expectedGain` is the share of the objective by which the trial should have lowered it. */
  async #reject(expectedGain: number): Promise<boolean> {
    const { step, rejections, pairs } = this.state;
    const { backoff, maxBackoffs } = this.options;
    this.state = { ...this.state, step: step * backoff, rejections: rejections + 1 };
    if (rejections < maxBackoffs && !(Math.abs(expectedGain) < RESOLUTION)) return false;
    return pairs.length === 0 || !(await this.#findDirection([]));
  }

  /** The two-loop recursion. Returns whether it found a descent direction. */
  async #findDirection(pairs: number[]): Promise<boolean> {
    // An operation that changes the direction goes with the next one that reads it.
    let pending = [operation("STEEPEST_DESCENT")];
    const query = async (...queries: Operation[]): Promise<number[]> =>
      (await this.operate([...pending.splice(0), ...queries])).slice(-queries.length);

    const terms: { s: string; y: string; sy: number; yy: number; alpha: number }[] = [];
    for (const pair of pairs.toReversed()) {
      const s = `s${pair}`;
      const y = `y${pair}`;
      const [along, sy, yy] = await query(dot(s, "direction"), dot(s, y), dot(y, y));
      terms.unshift({ s, y, sy, yy, alpha: along / sy });
      pending = [combine("direction", 1, "direction", -along / sy, y)];
    }
    const newest = terms.at(-1);
    if (newest) pending.push(combine("direction", newest.sy / newest.yy, "direction"));
    for (const { s, y, sy, alpha } of terms) {
      const [along] = await query(dot(y, "direction"));
      pending = [combine("direction", 1, "direction", alpha - along / sy, s)];
    }
    pending.push(operation("FIX_DIRECTION_SIGNS"));
    const [slope] = await query(operation("DIRECTIONAL_DERIVATIVE", ["direction"]));
    const isDescent = slope < 0 && Number.isFinite(slope);
    if (!isDescent && pairs.length > 0) return this.#findDirection([]);
    // With nothing known of the curvature, the first trial is of length 1.
    this.state = { ...this.state, pairs, rejections: 0, step: !isDescent ? 0 : newest ? 1 : 1 / Math.sqrt(-slope) };
    return isDescent;
  }
}
