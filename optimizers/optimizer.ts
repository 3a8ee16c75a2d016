// Applies a rule to a span of the weights, with clipping, loss scaling and the refusal of gradients that are not finite.
// A step is `computeSquaredNorms` and then `apply`; between them, the owners of other spans may supply their blocks' norms.

import * as t from "../compute/index.js";
import type { Span } from "../util/index.js";
import { allBlocks, type BlockView, chosenBlocks } from "./block-views.js";
import { BLOCK_SIZE, type BlockVector, type ParameterLayout } from "./blocks.js";
import type { LossScale } from "./loss-scale.js";
import type { OptimizerOptions } from "./options.js";
import { createRule, flushed, type Rule, type Settings, settingsOf } from "./rules.js";
import { type Clock, rateAt, scheduleTime, TIME_ZERO } from "./schedules.js";

/** A gradient or a cost is not finite. The weights are still those from before the named step. */
export class DivergenceError extends Error {
  override readonly name = "DivergenceError";

  constructor(what: string, step: number, advice = "a lower learningRate, clipNorm, or scaling the inputs") {
    super(`${what} is not finite at step ${step}; try ${advice}`);
  }

  /** Also true of one that another process has thrown, of which only the message arrives. */
  static matches({ message }: Error): boolean {
    return / is not finite at step \d+; try /.test(message);
  }
}

/** What an optimizer works on. `weights` and `gradients` may hold only a span of the layout. */
export interface Trainable {
  readonly layout: ParameterLayout;
  readonly weights: BlockVector;
  readonly gradients: BlockVector;
  readonly lossScale: LossScale;
  /** Scales the gradient of a part of a batch up to the whole batch's. */
  readonly gradientScale?: number;
  /** [blocks, 1]: if given, only the blocks that have a 1 here take the step. */
  readonly mask?: t.Variable;
}

/** Computes what a step would make of some whole blocks' weights. */
export type SpeculativeStep = (span: Span, into: Float32Array) => Promise<void>;

export class Optimizer {
  /** The squared norm of every part of the whole gradient. `computeSquaredNorms` fills in this span's blocks. */
  readonly squaredNorms: t.Variable;
  /** For tables, after `apply`: the gradient's multiplier, and 1 if the step was taken or 0 if it was skipped. */
  readonly scaleAndProceed = new t.Variable([2]);
  /** The weights, as "weight", and each of the rule's slots. */
  readonly vectors = new Map<string, BlockVector>();
  readonly #device: t.Device;
  readonly #rule: Rule;
  /** The step's number from 1, the rate, then the rule's scalars. */
  readonly #scalars: t.Variable;
  /** The number of the first step that diverged, or 0. Once it is set, no weight changes. */
  readonly #divergedStep = new t.Variable([1]);
  /** `squaredNorms`, as they were at that step. */
  readonly #divergedSquaredNorms: t.Variable;
  /** A setting that differs among the parameters has a value for each block. */
  #settings!: Settings<t.Tensor>;
  #computeSquaredNorms!: t.Program;
  #apply!: t.Program;

  static async compile(options: OptimizerOptions, trainable: Trainable, scheduleStart = TIME_ZERO): Promise<Optimizer> {
    const optimizer = new Optimizer(options, trainable, scheduleStart);
    const { weights } = trainable;
    optimizer.vectors.set("weight", weights);
    for (const slot of optimizer.#rule.slots) optimizer.vectors.set(slot, await weights.zerosLike());
    const compile = (build: () => t.Assignment[]): Promise<t.Program> =>
      weights.device.compile(t.labelled("the optimizer", build));
    optimizer.#computeSquaredNorms = await compile(() => optimizer.#normAssignments());
    optimizer.#settings = await optimizer.#uploadSettings();
    optimizer.#apply = await compile(() => optimizer.#updateAssignments());
    return optimizer;
  }

  private constructor(
    private readonly options: OptimizerOptions,
    private readonly trainable: Trainable,
    private readonly scheduleStart: Clock,
  ) {
    this.#device = trainable.weights.device;
    this.#rule = createRule(options, trainable.layout.parameters);
    this.squaredNorms = new t.Variable([Math.max(1, trainable.layout.parts)]);
    this.#divergedSquaredNorms = new t.Variable(this.squaredNorms.shape);
    this.#scalars = new t.Variable([1 + this.#scalarNames.length]);
  }

  /** `count` is the number from 1 of this update, for an optimizer that does not update at every step. */
  setClock(clock: Clock, count = clock.step + 1): void {
    const rate = rateAt(scheduleTime(clock, this.scheduleStart), this.options);
    this.#device.write(
      this.#scalars,
      Float32Array.of(clock.step + 1, rate, ...Object.values(this.#rule.scalars(count))),
    );
  }

  computeSquaredNorms(): Promise<void> {
    return this.#computeSquaredNorms.run();
  }

  apply(): Promise<void> {
    return this.#apply.run();
  }

  /**
   * Compiles a function that computes the next weights of a span of at most `size` without storing them, bit-identical to
   * `apply`. Returns undefined with `clipNorm`, or on a GPU, where two kernels may round differently.
   */
  async compileSpeculativeStep(size: number): Promise<SpeculativeStep | undefined> {
    const { weights, lossScale, gradientScale = 1 } = this.trainable;
    const device = this.#device;
    if (this.options.clipNorm !== undefined || !device.hostView) return undefined;
    const [arena] = weights.arenas;
    const numbers = new t.Variable([size / BLOCK_SIZE], "u32");
    const next = new t.Variable([size]);
    const { weight } = this.#update(0, chosenBlocks(arena, numbers), t.div(gradientScale, lossScale.scale)).updated;
    const program = await device.compile([t.assign(next, weight!)]);
    return async (span, into) => {
      const first = (span.offset - arena.offset) / BLOCK_SIZE;
      device.write(
        numbers,
        Uint32Array.from(t.range(numbers.size), (i) => first + i),
      );
      await program.run();
      await device.readInto(next, 0, into.subarray(0, span.size));
    };
  }

  /** Throws a DivergenceError if any step so far was refused. This waits for the device. */
  async check(): Promise<void> {
    const [step] = await this.#device.read(this.#divergedStep);
    if (step === 0) return;
    const divergedSquaredNorms = await this.#device.read(this.#divergedSquaredNorms);
    const squaredNorms = divergedSquaredNorms.map((square) => (Number.isNaN(square) ? Infinity : square));
    const worst = squaredNorms.reduce((best, square, part) => (square > squaredNorms[best] ? part : best), 0);
    throw new DivergenceError(`the gradient of ${this.trainable.layout.ownerOf(worst).name}`, step);
  }

  get #scalarNames(): string[] {
    return ["rate", ...Object.keys(this.#rule.scalars(1))];
  }

  /** Uploads each block's settings. A setting that all parameters share becomes a constant. */
  async #uploadSettings(): Promise<Settings<t.Tensor>> {
    const { layout } = this.trainable;
    const setting = async (key: keyof Settings): Promise<t.Tensor> => {
      const values = layout.parameters.map((parameter) => settingsOf(this.options, parameter)[key]);
      if (new Set(values).size <= 1) return t.constant(values[0]);
      const byBlock = new t.Variable([layout.blocks, 1]);
      const contents = new Float32Array(layout.blocks);
      for (const [i, { offset, size }] of layout.parameters.entries())
        contents.fill(values[i], offset / BLOCK_SIZE, t.ceilDiv(offset + size, BLOCK_SIZE));
      await this.#device.allocate([byBlock]);
      this.#device.write(byBlock, contents);
      return byBlock;
    };
    return {
      learningRateScale: await setting("learningRateScale"),
      weightDecay: await setting("weightDecay"),
      l1: await setting("l1"),
    };
  }

  /** Some of one arena's gradient. That of a pruned or masked weight counts for nothing, not even in the norm. */
  #gradient(arena: number, view: BlockView): t.Tensor {
    const { gradients, mask } = this.trainable;
    const pruned = this.vectors.get("pruned")?.arenas[arena].variable;
    const values = view.values(gradients.arenas[arena].variable);
    const kept = pruned ? t.where(view.values(pruned), 0, values) : values;
    return mask ? t.where(view.spread(mask), kept, 0) : kept;
  }

  /** Some of one arena's vectors, before and after the rule. `factor` multiplies the gradient. */
  #update(
    arena: number,
    view: BlockView,
    factor: t.Tensor,
  ): { old: Record<string, t.Tensor>; updated: ReturnType<Rule["update"]> } {
    const old = Object.fromEntries(
      [...this.vectors].map(([name, { arenas }]) => [name, view.values(arenas[arena].variable)]),
    );
    const scalars = Object.fromEntries(this.#scalarNames.map((name, i) => [name, t.slice(this.#scalars, 0, i + 1, 1)]));
    const settings = Object.entries(this.#settings).map(([key, value]) => [
      key,
      value instanceof t.Variable ? view.spread(value) : value,
    ]);
    const direction = t.mul(this.#gradient(arena, view), factor);
    const now = { ...old, ...scalars, weight: old.weight, rate: scalars.rate, direction };
    return { old, updated: this.#rule.update(now, Object.fromEntries(settings) as Settings<t.Tensor>) };
  }

  #normAssignments(): t.Assignment[] {
    return this.trainable.gradients.arenas.map((arena, i) => {
      const blocks = t.reshape(this.#gradient(i, allBlocks(arena)), [arena.size / BLOCK_SIZE, BLOCK_SIZE]);
      return t.assign(this.squaredNorms, t.sum(t.square(blocks), [1]), arena.offset / BLOCK_SIZE);
    });
  }

  #updateAssignments(): t.Assignment[] {
    const { lossScale, gradients, mask, gradientScale = 1 } = this.trainable;
    const { clipNorm } = this.options;
    const at = (variable: t.Variable, i: number): t.Tensor => t.slice(variable, 0, i, 1);
    const total = t.sum(this.squaredNorms);
    const finite = t.isFinite(total);
    const isHealthy = t.equal(this.#divergedStep, 0);
    const unscale = t.div(gradientScale, lossScale.scale);
    // The 1e-6 is PyTorch's.
    const clip = clipNorm === undefined ? 1 : t.min(t.div(clipNorm, t.add(t.mul(t.sqrt(total), unscale), 1e-6)), 1);
    // Both are stored, so that their sources can be overwritten without waiting for every weight.
    const [factor, proceed] = [t.mul(unscale, clip), t.mul(finite, isHealthy)].map(t.contiguous);

    const updates = gradients.arenas.flatMap((arena, i) =>
      t.labelled(arena.variable.label, () => {
        const view = allBlocks(arena);
        const { old, updated } = this.#update(i, view, factor);
        const takesStep = mask ? t.mul(proceed, view.spread(mask)) : proceed;
        return [...this.vectors]
          .filter(([name]) => updated[name] !== old[name])
          .map(([name, { arenas }]) =>
            t.assign(arenas[i].variable, t.where(takesStep, flushed(name, updated[name]!), old[name])),
          );
      }),
    );

    // An overflow is divergence only once the scale can fall no further.
    const hasDiverged = t.contiguous(t.mul(isHealthy, t.where(finite, 0, t.equal(lossScale.scale, 1))));
    const record = [
      t.assign(this.#divergedStep, t.where(hasDiverged, at(this.#scalars, 0), this.#divergedStep)),
      t.assign(this.#divergedSquaredNorms, t.where(hasDiverged, this.squaredNorms, this.#divergedSquaredNorms)),
    ];
    const scaleAndProceed = [factor, proceed].map((value, i) => t.assign(this.scaleAndProceed, value, i));
    return [...updates, ...record, ...scaleAndProceed, ...lossScale.adapt(finite)];
  }
}
