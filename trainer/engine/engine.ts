// Training steps that a program writes itself, on one device: for what no job can say, such as two networks in a contest.

import { z } from "zod";
import * as t from "../../compute/index.js";
import { UsageError } from "../../files/index.js";
import { checked } from "../../job/index.js";
import { LossScale, Optimizer, optimizerSchema } from "../../optimizers/index.js";
import { SerialQueue } from "../../util/index.js";
import { PlacedNetwork } from "./network.js";
import { type Named, Trace } from "./trace.js";

const engineSchema = z.strictObject({
  device: z.enum(t.deviceChoices).default("auto"),
  threads: z.int().min(1).max(256).optional(),
  seed: z.int().default(0),
});

const shapesSchema = z.record(z.string(), z.array(z.int().positive()));

const stepSchema = z.strictObject({
  inputs: shapesSchema,
  optimizer: optimizerSchema
    .refine(({ average }) => !average, { path: ["average"], error: "only a job can keep an average" })
    .refine(({ schedule }) => !schedule || schedule.type === "constant" || schedule.unit === "step", {
      path: ["schedule", "unit"],
      error: 'expected "step", since a loop of your own has no passes',
    }),
});

type Formula = (inputs: Named<t.Tensor>) => t.Tensor;
type Call<Result> = (values: Named<ArrayLike<number>>) => Promise<Result>;

/** Calls may overlap, and take effect in order. */
export class Engine {
  readonly #queue = new SerialQueue();
  #networks = 0;
  /** Noise is new at each call of any step. */
  #calls = 0;
  #trace?: Trace;
  #closed?: Promise<void>;

  static async open(options: unknown): Promise<Engine> {
    const { device, threads, seed } = checked("openEngine", engineSchema, options);
    return new Engine(await t.openDevice(device, { threads }), seed);
  }

  private constructor(
    readonly device: t.Device,
    private readonly seed: number,
  ) {}

  /** Runs `work` once all earlier calls are over. */
  inTurn<Result>(work: () => Promise<Result>): Promise<Result> {
    return this.#closed ? Promise.reject(new UsageError("the engine has been closed")) : this.#queue.run(work);
  }

  async network(model: unknown): Promise<PlacedNetwork> {
    const place = PlacedNetwork.of(model, t.randomKey(this.seed, "network", this.#networks++));
    return this.inTurn(() => place(this.device));
  }

  apply(network: PlacedNetwork, inputs: Named<t.Tensor>): t.Tensor {
    if (!this.#trace)
      throw new UsageError("a network can be applied only within a formula that its own engine compiles");
    return this.#trace.apply(network, inputs);
  }

  async compile(inputs: unknown, formula: Formula): Promise<Call<Float32Array>> {
    const trace = new Trace(checked("compile", shapesSchema, inputs), false);
    const value = this.#follow(trace, formula);
    const result = new t.Variable(value.shape);
    const program = await this.inTurn(() => trace.compile(this.device, [t.assign(result, value)]));
    return this.#callOf(trace, async () => (await program.run(), this.device.read(result)));
  }

  /** Each of the `trained` networks gets an optimizer of its own. */
  async minimize(trained: readonly PlacedNetwork[], options: unknown, formula: Formula): Promise<Call<number>> {
    const { inputs, optimizer: rule } = checked("minimize", stepSchema, options);
    const trace = new Trace(inputs, true);
    const value = this.#follow(trace, formula);
    if (value.size !== 1)
      throw new UsageError(`minimize: expected a cost of one value, found [${value.shape.join(", ")}]; take its mean`);
    if (trained.length === 0 || !trained.every((network) => trace.parameters.has(network)))
      throw new UsageError("minimize: trains: expected networks that the cost applies");
    const derivatives = t.gradients(
      value,
      trained.flatMap((network) => [...trace.parameters.get(network)!.values()]),
    );
    const cost = new t.Variable([1]);

    const [program, optimizers] = await this.inTurn(async () => {
      const assignments = [t.assign(cost, value)];
      const compiled: Optimizer[] = [];
      for (const {
        weights,
        layers: { layout },
      } of trained) {
        const gradients = await weights.twin();
        const lossScale = await LossScale.allocate(this.device, "f32");
        assignments.push(...layout.parameters.map((parameter) => gradients.assign(parameter, derivatives.shift()!)));
        compiled.push(await Optimizer.compile(rule, { layout, weights, gradients, lossScale }));
      }
      return [await trace.compile(this.device, assignments), compiled] as const;
    });
    let step = 0;
    return this.#callOf(trace, async () => {
      await program.run();
      for (const optimizer of optimizers) {
        optimizer.setClock({ step, pass: 0 });
        await optimizer.measure();
        await optimizer.apply();
      }
      step++;
      const [[result]] = await Promise.all([
        this.device.read(cost),
        ...optimizers.map((optimizer) => optimizer.check()),
      ]);
      return result;
    });
  }

  close(): Promise<void> {
    return (this.#closed ??= this.#queue.run(() => this.device.close()));
  }

  #follow(trace: Trace, formula: Formula): t.Tensor {
    this.#trace = trace;
    try {
      const value: unknown = formula(trace.inputs);
      if (value instanceof t.Tensor) return value;
      throw new UsageError("expected the formula to return a tensor, and not to be async");
    } finally {
      this.#trace = undefined;
    }
  }

  #callOf<Result>(trace: Trace, run: () => Promise<Result>): Call<Result> {
    return async (values) => {
      const upload = trace.stage(values);
      return this.inTurn(() => (upload(this.device, this.#calls++), run()));
    };
  }
}
