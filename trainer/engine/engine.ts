// Training steps that a program writes itself, on one device: for what a job cannot describe, such as a GAN.

import { z } from "zod";
import * as t from "../../compute/index.js";
import { UsageError } from "../../files/index.js";
import { checkOptions } from "../../job/index.js";
import { LossScale, Optimizer, optimizerSchema } from "../../optimizers/index.js";
import { formatShape, SerialQueue } from "../../util/index.js";
import { DeviceNetwork } from "./network.js";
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
    .refine(({ schedule }) => schedule?.type !== "plateau", { path: ["schedule"], error: "only a job validates" })
    .refine(
      ({ schedule }) => !schedule || schedule.type === "constant" || !("unit" in schedule) || schedule.unit === "step",
      {
        path: ["schedule", "unit"],
        error: 'expected "step", since a loop of your own has no passes',
      },
    ),
});

type Formula = (inputs: Named<t.Tensor>) => unknown;
type Call<Result> = (values: Named<ArrayLike<number>>) => Promise<Result>;

/** What a program holds of a network. */
interface NetworkHandle {
  apply(inputs: Named<t.Tensor>): t.Tensor;
  save(file: string): Promise<void>;
  load(file: string): Promise<void>;
}

/** Implements the public `Engine`, which api/engine.ts documents. */
export class Engine {
  readonly device: t.Device["kind"];
  readonly #device: t.Device;
  readonly #queue = new SerialQueue();
  readonly #networks = new WeakMap<object, DeviceNetwork>();
  #networkCount = 0;
  /** The calls of all steps so far, which seeds the noise of the next. */
  #calls = 0;
  #trace?: Trace;
  #closed?: Promise<void>;

  static async open(options: unknown): Promise<Engine> {
    const { device, threads, seed } = checkOptions("openEngine", engineSchema, options);
    return new Engine(await t.openDevice(device, { threads }), seed);
  }

  private constructor(
    device: t.Device,
    private readonly seed: number,
  ) {
    this.device = device.kind;
    this.#device = device;
  }

  async network(model: unknown): Promise<NetworkHandle> {
    const allocate = DeviceNetwork.prepare(model, t.randomKey(this.seed, "network", this.#networkCount++));
    const network = await this.#enqueue(() => allocate(this.#device));
    const handle: NetworkHandle = {
      apply: (inputs) => {
        if (this.#trace) return this.#trace.apply(network, inputs);
        throw new UsageError("a network can be applied only within a formula that its own engine compiles");
      },
      save: (file) => this.#enqueue(() => network.save(file)),
      load: (file) => this.#enqueue(() => network.load(file)),
    };
    this.#networks.set(handle, network);
    return handle;
  }

  async compile(inputs: unknown, formula: Formula): Promise<Call<Float32Array>> {
    const trace = new Trace(checkOptions("compile", shapesSchema, inputs), false);
    const value = this.#runFormula(trace, formula);
    const result = new t.Variable(value.shape);
    const program = await this.#enqueue(() => trace.compile(this.#device, [t.assign(result, value)]));
    return this.#createCall(trace, async () => {
      await program.run();
      return this.#device.read(result);
    });
  }

  async minimize({ trains, ...options }: { trains: readonly object[] }, formula: Formula): Promise<Call<number>> {
    const trained = Array.from(new Set(trains), (handle) => this.#networks.get(handle)!);
    const { inputs, optimizer: rule } = checkOptions("minimize", stepSchema, options);
    const trace = new Trace(inputs, true);
    const value = this.#runFormula(trace, formula);
    if (value.size !== 1)
      throw new UsageError(`minimize: expected a cost of one value, found ${formatShape(value.shape)}; take its mean`);
    if (trained.length === 0 || !trained.every((network) => trace.parameters.has(network)))
      throw new UsageError("minimize: trains: expected networks that the cost applies");
    const derivatives = t.gradients(
      value,
      trained.flatMap((network) => [...trace.parameters.get(network)!.values()]),
    );
    const cost = new t.Variable([1]);

    const [program, optimizers] = await this.#enqueue(async () => {
      const assignments = [t.assign(cost, value)];
      const compiled: Optimizer[] = [];
      for (const { weights, layers } of trained) {
        const { layout } = layers;
        const gradients = await weights.zerosLike();
        const lossScale = await LossScale.allocate(this.#device, "f32");
        assignments.push(...layout.parameters.map((parameter) => gradients.assign(parameter, derivatives.shift()!)));
        compiled.push(await Optimizer.compile(rule, { layout, weights, gradients, lossScale }));
      }
      return [await trace.compile(this.#device, assignments), compiled] as const;
    });
    let step = 0;
    return this.#createCall(trace, async () => {
      await program.run();
      for (const optimizer of optimizers) {
        optimizer.setClock({ step, pass: 0 });
        await optimizer.computeSquaredNorms();
        await optimizer.apply();
      }
      step++;
      const [[result]] = await Promise.all([
        this.#device.read(cost),
        ...optimizers.map((optimizer) => optimizer.check()),
      ]);
      return result;
    });
  }

  close(): Promise<void> {
    return (this.#closed ??= this.#queue.run(() => this.#device.close()));
  }

  #enqueue<Result>(work: () => Promise<Result>): Promise<Result> {
    return this.#closed ? Promise.reject(new UsageError("the engine has been closed")) : this.#queue.run(work);
  }

  #runFormula(trace: Trace, formula: Formula): t.Tensor {
    this.#trace = trace;
    try {
      const value = formula(trace.inputs);
      if (value instanceof t.Tensor) return value;
      throw new UsageError("expected the formula to return a tensor, and not to be async");
    } finally {
      this.#trace = undefined;
    }
  }

  #createCall<Result>(trace: Trace, run: () => Promise<Result>): Call<Result> {
    return async (values) => {
      const upload = trace.stage(values);
      return this.#enqueue(() => {
        upload(this.#device, this.#calls++);
        return run();
      });
    };
  }
}
