// One trainer process from start to end: it opens a device, joins its servers if it has any, and trains or times.

import { type Device, openDevice, product } from "../compute/index.js";
import { type TensorSource, UsageError } from "../files/index.js";
import { GradientMachine, scorer, type Scores } from "../gradientmachine/index.js";
import { LocalTables, type Team } from "../pserver/index.js";
import { shareOf, slotsIn, stepRowsOf, trainerFor } from "./assembly.js";
import { BatchBuffer, type PassPlan, type Share, sharedPlan, sliceCapacity, splitPlan } from "./batches.js";
import type { Dataset } from "./data/index.js";
import { ALONE, enrol, type Terms } from "./enrolment.js";
import type { Report } from "./events.js";
import { isAveraging } from "./job/cluster.js";
import type { JobDocument } from "./job/document.js";
import type { Job } from "./job/schema.js";
import { Keeper } from "./keeper.js";
import { loadModel, overflow, testFilesOf } from "./model.js";
import { runPasses } from "./passes.js";
import { checkDigest, type Preparation, prepare, type RunRequest } from "./preparation.js";
import { RunFolder } from "./run/folder.js";
import { OwnState } from "./run/own-state.js";
import { type Facts, save } from "./run/saved.js";
import { loadTensors, type Source } from "./run/state.js";
import { isSplit, takeCensus } from "./split.js";
import { TaskTrainer } from "./task-trainer.js";
import { timeSteps } from "./timing.js";
import type { Trainer } from "./trainer.js";
import { Validation } from "./validation.js";

export interface Observer {
  readonly report: Report;
  /** Asks for a stop, after a checkpoint of the step under way. */
  readonly signal?: AbortSignal;
}

export async function runTrainer(request: RunRequest, document: JobDocument<Job>, observer: Observer): Promise<void> {
  const rank = request.join?.rank ?? 0;
  const { trainers, mode } = document.value.cluster;
  if (rank >= trainers)
    throw new UsageError(`--rank: expected a number below the ${trainers} of --trainers, found ${rank}`);
  if (request.join && (mode === "allReduce") !== (request.join.rendezvous !== undefined))
    throw new UsageError(
      "a trainer with a --rank needs --rendezvous if cluster.mode is allReduce, and otherwise --connect alone",
    );
  const folder = request.out && rank === 0 ? new RunFolder(request.out.path) : undefined;
  // A checkpoint is read under the lock, so that no other run can replace it meanwhile. A new folder is made last.
  let lock = await folder?.claimIfPresent(request.out!.reuse);
  const cleanUps = [async () => lock?.release()];
  try {
    const preparation = await prepare(request, document, observer.report);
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
  /** Stands for the training rows of all trainers. */
  #digest: string;
  /** The run's, on which its bits depend. */
  #slices!: number;
  #own!: OwnState;
  #score!: (rows: Dataset) => Promise<Scores>;
  /** Only trainer 0 has these. */
  #keeper?: Keeper;
  #validation?: Validation;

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
    const { network, origin, slices } = this.preparation;
    await loadTensors(
      this.machine,
      network.statistics.filter((spec) => !network.frozen.includes(spec)),
      this.#source,
    );
    const frozen = await loadTensors(this.machine, network.frozen, this.#source);
    const work = async (terms: Terms): Promise<void> => {
      const trainer = await this.#assemble(terms);
      const isFinished = await this.#takePart(trainer).finally(() => trainer.updater.close?.());
      const { step } = trainer.position;
      if (!isFinished) this.#report({ event: "stopped", step, out: this.folder?.path });
      else if (this.folder) await this.#conclude(trainer, this.folder);
      else if (this.request.out) this.#report({ event: "done", step });
    };
    const { join } = this.request;
    await (join
      ? enrol(this.preparation, { ...join, frozen, isTimed: !this.request.out }, this.#report, work)
      : work({ slices, position: origin.position, earlierSteps: origin.earlierSteps, team: ALONE }));
  }

  get #source(): Source {
    return { ...this.preparation.origin, seed: this.#job.train.seed };
  }

  async #assemble(terms: Terms): Promise<Trainer> {
    const [{ data, network, origin }, { team }, { train, cluster }] = [this.preparation, terms, this.#job];
    const share = shareOf(this.#job, this.#rank, (this.#slices = terms.slices));
    const plan = await this.#planPass(share, team);
    const cost = this.#rank === 0 ? origin.passCost : 0;
    const trainer = await trainerFor(this.preparation, this.machine, terms, { plan, share, cost });
    const { updater } = trainer;

    const capacity = Math.min(plan.capacity, sliceCapacity(Infinity, train.batchSize * train.accumulate, share.slices));
    const [score, buffer] = [scorer(this.machine, capacity), new BatchBuffer(capacity)];
    this.#score = (rows) => score(buffer.through(rows.pieces()));
    if (this.folder && data.validation)
      this.#validation = new Validation(this.#job, data.validation, network, this.#score);
    await this.#validation?.resume(origin);

    const [slots, isResumed] = [slotsIn(this.preparation), this.request.out?.reuse === "resume"];
    if (this.#rank === 0) this.#keeper = new Keeper(this.preparation, this.machine, updater, slots);
    const notes = await (this.#keeper?.start(isResumed) ?? updater.start());
    for (const message of notes ?? []) this.#report({ event: "note", message });
    this.#own = new OwnState(updater.own, network.layout, team, cluster.trainers, slots);
    await (this.#rank === 0 ? this.#own.deal(isResumed ? origin.tensors : undefined) : this.#own.receive());
    // Windows cannot replace a checkpoint that is still open.
    await origin.tensors?.close();
    this.machine.pull = (lookup, training) => updater.tables.pull(lookup, trainer.position, training);
    return trainer;
  }

  async #planPass(share: Share, team: Team): Promise<PassPlan> {
    const { data, origin } = this.preparation;
    const batchSize = stepRowsOf(this.#job);
    if (!isSplit(this.#job)) return sharedPlan(data.train.count, batchSize, share);
    const { counts, digest } = await takeCensus(data.train, share.rank, share.trainers, (own) => team.sum(own));
    if (counts.every((count) => count === 0)) throw new UsageError("data.train: the files have no rows");
    checkDigest(origin, digest);
    this.#digest = digest;
    this.#report({ event: "note", message: `The trainers hold ${counts.join(", ")} rows` });
    return splitPlan(counts, batchSize, share);
  }

  /** Returns whether the job is finished. */
  async #takePart(trainer: Trainer): Promise<boolean> {
    const { folder } = this;
    // From here on there is always a checkpoint to resume from, and it is this run's. No trainer differs from it yet.
    if (folder && this.request.out?.reuse !== "resume") await this.#checkpoint(trainer, folder, 0, []);
    await folder?.begin(this.#facts.job, trainer.position.pass);
    await folder?.recordBadRows(this.preparation.data.badRows);
    this.#announce(trainer);
    if (trainer instanceof TaskTrainer && this.#rank > 0) return trainer.follow(this.observer.signal);
    const isFinished = await (this.request.out ? this.#train(trainer) : this.#time(trainer));
    await trainer.end(isFinished);
    return isFinished;
  }

  #train(trainer: Trainer): Promise<boolean> {
    const [{ folder }, { updater }, validation] = [this, trainer, this.#validation];
    const checkpoint = (cost: number): Promise<void> =>
      folder ? this.#checkpoint(trainer, folder, cost, this.#own.tensors) : this.#own.give();
    const validate = async (): Promise<Scores> => {
      await updater.apply();
      const scores = await validation!.judge(trainer.position.pass, () =>
        this.#keeper!.tensors("model", trainer.position),
      );
      await updater.restore();
      return scores;
    };
    const judging = validation && { validate, best: () => validation.best };
    return runPasses(trainer, this.#job, {
      report: this.#report,
      signal: this.observer.signal,
      checkpoint,
      ...judging,
    });
  }

  async #time(trainer: Trainer): Promise<boolean> {
    const { cluster } = this.#job;
    const msPerStep = await timeSteps(trainer, this.#device, isAveraging(cluster) ? cluster.period : 1);
    const rowsPerStep = trainer.plan.rows / trainer.plan.batches;
    if (msPerStep !== undefined)
      this.#report({ event: "time", msPerStep, rowsPerSecond: (1000 * rowsPerStep) / msPerStep });
    return true;
  }

  get #facts(): Facts<"model"> {
    const [{ encoding, train }, job] = [this.preparation.data, this.#job];
    return { job: { ...job, cluster: { ...job.cluster, slices: this.#slices } }, encoding, longest: train.longest };
  }

  #announce({ position, plan, share: { slices, trainers } }: Trainer): void {
    const { network } = this.preparation;
    if (slices < trainers) {
      const message = `Only ${slices} of the ${trainers} trainers will have work, since the run's cluster.slices is ${slices / this.#job.train.accumulate}`;
      this.#report({ event: "note", message });
    }
    this.#report({
      event: "start",
      device: this.#device.kind,
      hardware: this.#device.description,
      processes: [{ role: "trainer", index: this.#rank, pid: process.pid }],
      weights: [...network.parameters, ...network.tables].reduce((count, { shape }) => count + product(shape), 0),
      rows: plan.rows,
      passes: this.#job.train.passes,
      pass: position.pass,
      step: position.step,
      out: this.folder?.path,
    });
  }

  async #checkpoint(trainer: Trainer, folder: RunFolder, passCost: number, own: TensorSource[]): Promise<void> {
    const [{ position, updater }, lossScale] = [trainer, await trainer.lossScale()];
    const facts = {
      ...this.#facts,
      digest: this.#digest,
      slices: this.#slices,
      position,
      earlierSteps: this.preparation.origin.earlierSteps,
      passCost,
      lossScale,
      best: this.#validation?.best,
      solver: updater.progress && { isConverged: updater.progress.isConverged, search: updater.progress.search },
    };
    const tensors = await this.#keeper!.tensors("checkpoint", position);
    await save(folder.fileOf("checkpoint"), "checkpoint", facts, [
      ...tensors,
      ...own,
      ...(this.#validation?.tensors ?? []),
    ]);
    this.#report({ event: "checkpoint", step: position.step });
  }

  /** The servers are still there, since they may hold tables. */
  async #conclude({ position, updater }: Trainer, folder: RunFolder): Promise<void> {
    const [{ network, data }, best] = [this.preparation, this.#validation?.best];
    for (const { name } of network.tables)
      this.#report({ event: "table", name, shards: await updater.tables.usage(name) });
    for (const message of this.#validation?.notes ?? []) this.#report({ event: "note", message });
    await updater.apply();
    const last = await this.#keeper!.tensors("model", position);
    await save(folder.fileOf("model"), "model", this.#facts, this.#validation?.bestOf(last) ?? last);
    if (best && data.test) {
      if (updater.tables instanceof LocalTables) updater.tables.release();
      const { tensors } = await folder.openModel();
      await loadModel(this.machine, this.#job, tensors).finally(() => tensors.close());
    }

    this.machine.takeUnknown();
    const test = data.test && (await this.#score(data.test));
    if (test && !Number.isFinite(test.cost)) {
      this.#report({ event: "note", message: `The model is saved in ${folder.path}, but could not be tested` });
      throw overflow(testFilesOf(this.#job), "the cost");
    }
    const unknown = this.machine.takeUnknown();
    this.#report({ event: "done", step: position.step, bestPass: best?.pass, test, unknown, out: folder.path });
  }
}
