// One trainer process from start to end: it opens a device, joins its servers if it has any, and trains or times.

import { type Device, openDevice } from "../compute/index.js";
import { ruleFor } from "../optimizers/index.js";
import { evaluate, GradientMachine } from "../gradientmachine/index.js";
import { LocalUpdater, ParameterClient, RemoteUpdater } from "../pserver/index.js";
import { Refusal } from "../rpc/index.js";
import { BatchBuffer, type PassPlan, type Share, sharedPlan, splitPlan } from "./batches.js";
import { UsageError } from "./errors.js";
import type { Report } from "./events.js";
import type { JobDocument } from "./job/document.js";
import { fingerprint } from "./job/identity.js";
import type { Job } from "./job/schema.js";
import { overflow, testFilesOf } from "./model.js";
import { runPasses } from "./passes.js";
import { checkDigest, type Preparation, prepare, type RunRequest } from "./preparation.js";
import { RunFolder } from "./run/folder.js";
import { save } from "./run/saved.js";
import { currentState, firstState, loadStatistics } from "./run/state.js";
import { isSplit, takeCensus } from "./split.js";
import { timeSteps } from "./timing.js";
import { type Position, Trainer } from "./trainer.js";

export interface Observer {
  readonly report: Report;
  /** Asks for a stop, after a checkpoint of the step under way. */
  readonly signal?: AbortSignal;
}

export async function runTrainer(request: RunRequest, document: JobDocument<Job>, observer: Observer): Promise<void> {
  const rank = request.join?.rank ?? 0;
  const { trainers } = document.value.cluster;
  if (rank >= trainers)
    throw new UsageError(`--rank: expected a number below the ${trainers} of --trainers, found ${rank}`);
  const folder = request.out && rank === 0 ? new RunFolder(request.out.path) : undefined;
  // A checkpoint is read under the lock, so that no other run can replace it meanwhile. A new folder is made last.
  let lock = await folder?.claimIfPresent(request.out!.reuse);
  const cleanUps = [async () => lock?.release()];
  try {
    const preparation = await prepare(request, document);
    cleanUps.push(
      async () => preparation.origin.tensors?.close(),
      () => preparation.data.close(),
    );
    const device = await openDevice(request.device, request);
    cleanUps.push(() => device.close());
    if (!device.precisions.includes(preparation.job.train.precision)) {
      throw document.error(
        ["train", "precision"],
        `mixed needs a GPU with f16 subgroup matrices, but the device is ${device.description}`,
      );
    }
    const machine = await GradientMachine.create(preparation.network, device);
    lock ??= await folder?.claim(request.out!.reuse);
    await new Session(request, preparation, machine, observer, folder).run();
  } finally {
    for (const cleanUp of cleanUps.toReversed()) await cleanUp();
  }
}

class Session {
  readonly #job: Job;
  readonly #device: Device;
  readonly #rank: number;
  readonly #slots: readonly string[];
  /** Stands for the training rows of all trainers. */
  #digest: string;

  /** Only trainer 0 of a training run has a `folder`. */
  constructor(
    private readonly request: RunRequest,
    private readonly preparation: Preparation,
    private readonly machine: GradientMachine,
    private readonly observer: Observer,
    private readonly folder?: RunFolder,
  ) {
    this.#job = preparation.job;
    this.#device = machine.device;
    this.#rank = request.join?.rank ?? 0;
    this.#slots = ruleFor(this.#job.optimizer).slots;
    this.#digest = preparation.data.digest;
  }

  readonly #report: Report = (event) => {
    this.folder?.record(event);
    this.observer.report(event);
  };

  async run(): Promise<void> {
    for (const message of this.preparation.notes) this.#report({ event: "note", message });
    const { badRows } = this.preparation.data;
    if (badRows.length > 0) {
      const listed = this.folder ? `, listed in ${this.folder.badRowsFile}` : "";
      this.#report({
        event: "note",
        message: `Bad rows skipped: ${badRows.length}${listed}. The first: ${badRows[0]}`,
      });
    }
    const { trainer, isFinished } = await this.#inCluster(async (slices, position, client) => {
      const trainer = await this.#assemble(slices, position, client);
      return { trainer, isFinished: await (this.request.out ? this.#train(trainer) : this.#time(trainer)) };
    });
    const { step } = trainer.position;
    if (!isFinished) this.#report({ event: "stopped", step, out: this.folder?.path });
    else if (this.folder) await this.#conclude(trainer, this.folder);
    else if (this.request.out) this.#report({ event: "done", step });
  }

  /** Does `work` alone, or as a member of the servers' job, where trainer 0 decides the slices and the position. */
  async #inCluster<T>(work: (slices: number, position: Position, client?: ParameterClient) => Promise<T>): Promise<T> {
    const { data, network, origin, slices } = this.preparation;
    const { cluster, optimizer, train } = this.#job;
    if (!this.request.join) return work(slices, origin.position);

    const parameters = network.parameters.map(({ name, shape }) => ({ name, shape: [...shape] }));
    const plan = {
      parameters,
      optimizer: JSON.stringify(optimizer),
      mixedPrecision: train.precision === "mixed",
      slices,
      ...origin.position,
    };
    const enrolment = {
      servers: this.request.join.servers,
      job: fingerprint(this.#job, data),
      trainer: this.#rank,
      trainers: cluster.trainers,
      plan: this.#rank === 0 ? plan : undefined,
      timeoutSeconds: cluster.timeout,
      onWait: (message: string) => this.#report({ event: "note", message }),
    };
    return ParameterClient.attend(enrolment, (client, { slices, step, pass, batch }) =>
      work(slices, { step, pass, batch }, client),
    ).catch((error: unknown) => Promise.reject(error instanceof Refusal ? new UsageError(error.message) : error));
  }

  async #assemble(slices: number, position: Position, client?: ParameterClient): Promise<Trainer> {
    const { data, network, origin } = this.preparation;
    const { train, optimizer, cluster } = this.#job;
    const share = { rank: this.#rank, trainers: cluster.trainers, slices };
    const plan = await this.#planPass(share, position, client);
    const step = await this.machine.compileTraining({ ...train, longest: data.train.longest, rows: plan.capacity });
    const updater = client
      ? new RemoteUpdater(client, step, position)
      : await LocalUpdater.create(optimizer, step, slices);

    const source = { tensors: origin.tensors, seed: train.seed };
    await loadStatistics(this.machine, source);
    if (origin.lossScale) this.#device.write(step.lossScale.state, Float32Array.from(origin.lossScale));
    await updater.start(
      this.#rank === 0 ? firstState(network, origin.hasOptimizerState ? this.#slots : [], source) : undefined,
    );
    // Windows cannot replace a checkpoint that is still open.
    await origin.tensors?.close();
    return new Trainer(
      this.#job,
      data.train,
      plan,
      share,
      step,
      updater,
      position,
      this.#rank === 0 ? origin.passCost : 0,
    );
  }

  async #planPass(share: Share, { step }: Position, client?: ParameterClient): Promise<PassPlan> {
    const { data, origin } = this.preparation;
    const { batchSize } = this.#job.train;
    if (!isSplit(this.#job)) return sharedPlan(data.train.count, batchSize, share);
    const { counts, digest } = await takeCensus(data.train, share.rank, share.trainers, (own) =>
      client!.sum(step, own),
    );
    if (counts.every((count) => count === 0)) throw new UsageError("data.train: the files have no rows");
    checkDigest(origin, digest);
    this.#digest = digest;
    this.#report({ event: "note", message: `The trainers hold ${counts.join(", ")} rows` });
    return splitPlan(counts, batchSize, share.rank);
  }

  async #train(trainer: Trainer): Promise<boolean> {
    const { folder } = this;
    const checkpoint = folder && ((cost: number) => this.#checkpoint(trainer, folder, cost));
    // From here on there is always a checkpoint to resume from, and it is this run's.
    if (this.request.out?.reuse !== "resume") await checkpoint?.(0);
    await folder?.begin(this.#resolved(trainer.share), trainer.position.pass);
    await folder?.recordBadRows(this.preparation.data.badRows);
    this.#announce(trainer);
    return runPasses(trainer, this.#job, { report: this.#report, signal: this.observer.signal, checkpoint });
  }

  async #time(trainer: Trainer): Promise<boolean> {
    this.#announce(trainer);
    const msPerStep = await timeSteps(trainer);
    const rowsPerStep = trainer.plan.rows / trainer.plan.batches;
    if (msPerStep !== undefined)
      this.#report({ event: "time", msPerStep, rowsPerSecond: (1000 * rowsPerStep) / msPerStep });
    return true;
  }

  /** The job as it is saved, with the slices on which its bits depend. */
  #resolved({ slices }: Share): Job {
    return { ...this.#job, cluster: { ...this.#job.cluster, slices } };
  }

  #announce({ position, plan, share: { slices, trainers } }: Trainer): void {
    if (slices < trainers) {
      const message = `Only ${slices} of the ${trainers} trainers will have work, since the run's cluster.slices is ${slices}`;
      this.#report({ event: "note", message });
    }
    this.#report({
      event: "start",
      device: this.#device.kind,
      hardware: this.#device.description,
      processes: [{ role: "trainer", index: this.#rank, pid: process.pid }],
      weights: this.preparation.network.layout.parameters.reduce((count, { size }) => count + size, 0),
      rows: plan.rows,
      passes: this.#job.train.passes,
      pass: position.pass,
      step: position.step,
      out: this.folder?.path,
    });
  }

  async #checkpoint(
    { position, share, updater, training }: Trainer,
    folder: RunFolder,
    passCost: number,
  ): Promise<void> {
    const [{ encoding }, digest] = [this.preparation.data, this.#digest];
    const lossScale = [...(await this.#device.read(training.lossScale.state))];
    const facts = { job: this.#resolved(share), encoding, digest, slices: share.slices, position, passCost, lossScale };
    const tensors = currentState(this.machine, position.step, {
      slots: this.#slots,
      read: (slot, span) => updater.read(slot, span),
    });
    await save(folder.fileOf("checkpoint"), "checkpoint", facts, tensors);
    this.#report({ event: "checkpoint", step: position.step });
  }

  async #conclude({ position: { step }, share, plan: { capacity } }: Trainer, folder: RunFolder): Promise<void> {
    const { test: rows, encoding } = this.preparation.data;
    await save(
      folder.fileOf("model"),
      "model",
      { job: this.#resolved(share), encoding },
      currentState(this.machine, step),
    );
    const test = rows && (await evaluate(this.machine, capacity, new BatchBuffer(capacity).through(rows.pieces())));
    if (test && !Number.isFinite(test.cost)) {
      this.#report({ event: "note", message: `The model is saved in ${folder.path}, but could not be tested` });
      throw overflow(testFilesOf(this.#job), "the cost");
    }
    this.#report({ event: "done", step, test, out: folder.path });
  }
}
