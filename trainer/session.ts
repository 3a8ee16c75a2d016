// One trainer in one generation of its job: it opens a device, joins its servers if it has any, and trains or times.

import { loadTensors, RunFolder, type Source } from "../checkpoint/index.js";
import { type Device, openDevice, product } from "../compute/index.js";
import { BatchBuffer, sharedPlan, sliceCapacity, splitPlan } from "../data/index.js";
import type { Dataset, PassPlan, Share } from "../data/index.js";
import { UsageError } from "../files/index.js";
import { type Decisions, GradientMachine, scorer, type Scores } from "../gradientmachine/index.js";
import { isAveraging, type Job, leastTrainersOf, type Report } from "../job/index.js";
import type { Notice } from "../proto/index.js";
import type { ParameterClient, ProcessGroup } from "../pserver/index.js";
import { PeerLostError } from "../rpc/index.js";
import { Phases, withTimeout } from "../util/index.js";
import { shareOf, slotsIn, stepRowsOf, trainerFor } from "./assembly.js";
import { Recorder } from "./checkpoint-manager.js";
import { ALONE, enrol, ownTermsOf, type Seat, type Terms } from "./cluster/join.js";
import { OwnState } from "./cluster/rank-state.js";
import { Keeper } from "./keeper.js";
import { meter } from "./metering.js";
import { Chronicle } from "./metrics-logger.js";
import { runPasses } from "./passes.js";
import { checkDigest, type Preparation, type Preparer, type RunRequest } from "./preparation.js";
import { isSplit, takeCensus } from "./split.js";
import { TaskTrainer } from "./task-trainer.js";
import { timeSteps } from "./timing.js";
import type { Trainer } from "./trainer.js";

export interface Observer {
  readonly report: Report;
  /** Asks for a stop, after a checkpoint of the step under way. */
  readonly signal?: AbortSignal;
}

/** How long work that a failure has overtaken may take to notice it. */
const WIND_DOWN_MS = 30_000;

export async function runSession(asked: RunRequest, preparer: Preparer, seat: Seat, observer: Observer): Promise<void> {
  const { document } = preparer;
  const folder = asked.out && seat.rank === 0 ? new RunFolder(asked.out.path) : undefined;
  // The others need no checkpoint, but take it in place of --init, which the run may have replaced by now.
  const source = folder ?? (asked.out && asked.init !== undefined ? new RunFolder(asked.out.path) : undefined);
  const isRecovery = seat.isKnown && (await source?.savedRun()) === seat.run;
  const request: RunRequest = isRecovery
    ? { ...asked, out: { ...asked.out!, reuse: "resume" }, init: undefined }
    : asked;
  if (folder && seat.generation > 0 && !isRecovery && asked.out!.reuse !== "resume")
    observer.report({
      event: "note",
      message: `${folder.path} has no checkpoint of this job, so it starts from the beginning`,
    });
  // A checkpoint is read under the lock, so that no other run can replace it meanwhile.
  if (folder) await lock(folder, request, seat, isRecovery);
  const cleanUps: (() => Promise<unknown>)[] = [];
  try {
    const preparation = await preparer.prepare(request, seat.trainers);
    cleanUps.push(async () => preparation.origin.tensors?.close());
    const device = await openDevice(request.device, request);
    cleanUps.push(() => device.close());
    if (!device.precisions.includes(preparation.job.train.precision)) {
      throw document.error(
        ["train", "precision"],
        `mixed cannot be used, since ${device.whyNotMixed}; the device is ${device.description}`,
      );
    }
    const phases = new Phases();
    meter(device, phases);
    const machine = await GradientMachine.create(preparation.network, device);
    await new Session(request, preparation, machine, seat, observer, phases, folder).run();
  } finally {
    for (const cleanUp of cleanUps.toReversed()) await cleanUp();
  }
}

async function lock(folder: RunFolder, request: RunRequest, seat: Seat, isRecovery: boolean): Promise<void> {
  const { out, join, launch, isSupervised } = request;
  // A lock that has gone is taken again only from another leader of this very job. Any other holder is another run.
  const wasReplaced = join && isRecovery && !seat.lock?.isHeld();
  const holder = launch?.lock ?? (wasReplaced ? undefined : seat.lock?.holder);
  if (holder) return folder.borrow(holder, out!.reuse);
  // Its scheduler, or the job, has chosen this trainer in place of any that still holds the folder. A trainer that is
  // alone has nobody to choose it again.
  const isChosen = join ? isSupervised || isRecovery : isSupervised && seat.recoveries === 0;
  seat.locked(await folder.claim(out!.reuse, isChosen));
}

class Session {
  readonly #job: Job;
  readonly #device: Device;
  readonly #rank: number;
  /** Whether there are others, who could go on in another generation. */
  #canRegroup = false;
  #own!: OwnState;
  /** Only trainer 0 of a training run has these. */
  #recorder?: Recorder;
  #chronicle?: Chronicle;
  /** The slot of a trainer that would like to join. */
  #joining?: number;
  /** Another process that has been asked to stop, and waits for a checkpoint. */
  #stopping?: string;
  #client?: ParameterClient;
  readonly #lost = new Set<number>();

  /** Only trainer 0 of a training run has a `folder`. */
  constructor(
    private readonly request: RunRequest,
    private readonly preparation: Preparation,
    private readonly machine: GradientMachine,
    private readonly seat: Seat,
    private readonly observer: Observer,
    private readonly phases: Phases,
    private readonly folder?: RunFolder,
  ) {
    this.#job = preparation.job;
    this.#device = machine.device;
    this.#rank = request.join?.rank ?? 0;
  }

  readonly #report: Report = (event) => {
    this.folder?.record(event);
    this.#chronicle?.hear(event);
    this.observer.report(event);
  };

  async run(): Promise<void> {
    for (const message of this.preparation.notes) this.#report({ event: "note", message });
    if (this.folder) this.seat.enrolled(this.#run);
    const { badRows } = this.preparation.data;
    if (badRows.length > 0) {
      const listed = this.folder ? `, listed in ${this.folder.badRowsFile}` : "";
      this.#report({
        event: "note",
        message: `Bad rows skipped: ${badRows.length}${listed}. The first: ${badRows[0]}`,
      });
    }
    const { network } = this.preparation;
    await loadTensors(this.machine, network.running, this.#source);
    const frozen = await loadTensors(this.machine, network.frozen, this.#source);
    let working: Promise<void> | undefined;
    const work = (terms: Terms): Promise<void> => (working = this.#work(terms));
    const { join } = this.request;
    try {
      const listeners = { report: this.#report, onNotice: this.#hear, phases: this.phases };
      await (join
        ? enrol(this.preparation, { ...join, frozen, isTimed: !this.request.out }, this.seat, listeners, work)
        : work({ ...ownTermsOf(this.preparation), isRecoverable: false, group: ALONE }));
    } catch (error) {
      // The next generation must find the device idle, and whatever checkpoint was whole on disk.
      this.seat.failure.set(error as Error);
      if (this.seat.restarts > 0) await withTimeout(Promise.allSettled([working]), WIND_DOWN_MS);
      await withTimeout(Promise.allSettled([this.#recorder?.flush()]), WIND_DOWN_MS);
      throw error;
    } finally {
      await withTimeout(Promise.allSettled([this.#chronicle?.close()]), WIND_DOWN_MS);
    }
  }

  async #work(terms: Terms): Promise<void> {
    if (this.seat.fatal && this.#rank === 0) throw this.seat.fatal;
    this.#canRegroup = terms.isRecoverable;
    this.#client = terms.client;
    const trainer = await this.#assemble(terms);
    const isFinished = await this.#takePart(trainer).finally(() => trainer.updater.close?.());
    await this.#recorder?.flush();
    const { step } = trainer.position;
    if (!isFinished) this.#report({ event: "stopped", step, out: this.folder?.path });
    else if (this.#recorder) await this.#recorder.conclude();
    else if (this.request.out) this.#report({ event: "done", step });
  }

  readonly #hear = ({ joining, lost, stopping }: Notice): void => {
    if (stopping && !this.#stopping) {
      this.#stopping = stopping;
      this.#report({ event: "note", message: `${stopping} has been asked to stop, so the job saves` });
      if (!this.request.isSupervised) this.seat.stop();
    }
    this.#joining ??= joining.at(0);
    for (const rank of lost.filter((one) => !this.#lost.has(one))) {
      this.#lost.add(rank);
      this.#report({ event: "note", message: `trainer ${rank} was lost, and the others go on with its batches` });
    }
  };

  get #run(): string {
    return this.preparation.origin.run ?? this.seat.run;
  }

  /** Whether a stop is of one process alone, which a scheduler starts again, rather than of the job. */
  get #leavesAlone(): boolean {
    return this.request.isSupervised === true && this.#canRegroup;
  }

  /** The process that has been asked to stop, if any has. */
  get #leaver(): string | undefined {
    return this.observer.signal?.aborted ? `trainer ${this.#rank}` : this.#stopping;
  }

  #reasonToRegroup(): string | undefined {
    if (this.#leavesAlone && this.#leaver) return `${this.#leaver} is leaving`;
    return this.#joining === undefined ? undefined : `trainer ${this.#joining} is joining`;
  }

  /** Work that needs no other process would not otherwise learn that its generation is over. */
  #check(): void {
    if (this.seat.failure.error) throw this.seat.failure.error;
    this.#recorder?.check();
  }

  async *#checked<Item>(items: AsyncIterable<Item>): AsyncGenerator<Item> {
    for await (const item of items) yield (this.#check(), item);
  }

  get #source(): Source {
    return { ...this.preparation.origin, seed: this.#job.train.seed };
  }

  async #assemble(terms: Terms): Promise<Trainer> {
    const { network, origin } = this.preparation;
    const { group } = terms;
    const { train, cluster } = this.#job;
    const share = shareOf(this.#job, this.#rank, terms.slices);
    const { plan, digest } = await this.#planPass(share, group);
    const cost = this.#rank === 0 ? origin.passCost : 0;
    const trainer = await trainerFor(this.preparation, this.machine, terms, { plan, share, cost, phases: this.phases });
    const { updater } = trainer;

    const capacity = Math.min(plan.capacity, sliceCapacity(Infinity, train.batchSize * train.accumulate, share.slices));
    const onDecisions = (decisions: Decisions): void => this.#chronicle?.weigh(decisions);
    const score = scorer(this.machine, capacity, onDecisions);
    const buffer = new BatchBuffer(capacity);
    const scoreRows = (rows: Dataset): Promise<Scores> => score(this.#checked(buffer.through(rows.pieces())));

    const slots = slotsIn(this.preparation);
    const isResumed = this.request.out?.reuse === "resume";
    const keeper = this.#rank === 0 ? new Keeper(this.preparation, this.machine, updater, slots) : undefined;
    if (this.folder && keeper) {
      const subject = { machine: this.machine, trainer, keeper, score: scoreRows };
      const identity = { run: this.#run, digest, slices: terms.slices };
      this.#recorder = await Recorder.open(this.folder, this.preparation, subject, identity, this.#report);
    }
    const notes = await (keeper?.start(isResumed) ?? updater.start());
    for (const message of notes ?? []) this.#report({ event: "note", message });
    this.#own = new OwnState(updater.own, network.layout, group, cluster.trainers, slots);
    await (this.#rank === 0 ? this.#own.deal(isResumed ? origin.tensors : undefined) : this.#own.receive());
    // Windows cannot replace a checkpoint that is still open.
    await origin.tensors?.close();
    this.machine.pull = (lookup, training) => updater.tables.pull(lookup, trainer.position, training);
    return trainer;
  }

  /** `digest` stands for the training rows of all trainers. */
  async #planPass(share: Share, group: ProcessGroup): Promise<{ plan: PassPlan; digest: string }> {
    const { data, origin } = this.preparation;
    const batchSize = stepRowsOf(this.#job);
    if (!isSplit(this.#job)) return { plan: sharedPlan(data.train.count, batchSize, share), digest: data.digest };
    const { counts, digest } = await takeCensus(data.train, share.rank, share.trainers, (own) => group.sum(own));
    if (counts.every((count) => count === 0)) throw new UsageError("data.train: the files have no rows");
    checkDigest(origin, digest);
    this.#report({ event: "note", message: `The trainers hold ${counts.join(", ")} rows` });
    return { plan: splitPlan(counts, batchSize, share), digest };
  }

  /** Returns whether the job is finished. */
  async #takePart(trainer: Trainer): Promise<boolean> {
    await this.#recorder?.begin(this.request.out?.reuse === "resume");
    if (this.folder)
      this.#chronicle = await Chronicle.open(this.folder, this.#run, this.preparation, trainer, this.observer.report);
    this.#announce(trainer);
    if (trainer instanceof TaskTrainer && this.#rank > 0) return this.#follow(trainer);
    const isFinished = await (this.request.out ? this.#train(trainer) : this.#time(trainer));
    await trainer.end(isFinished);
    return isFinished;
  }

  /** It has nothing to save and nobody waits for it, so it leaves at once, unless the job may be unable to go on without it. */
  #follow(trainer: TaskTrainer): Promise<boolean> {
    this.seat.saved();
    return trainer.follow(() => {
      if (!this.observer.signal?.aborted) return "CONTINUE";
      if (!this.#leavesAlone) return "STOP";
      if (leastTrainersOf(this.#job) === 1) throw new PeerLostError(this.#reasonToRegroup());
      this.#client!.askToStop();
      return "CONTINUE";
    });
  }

  #train(trainer: Trainer): Promise<boolean> {
    const recorder = this.#recorder;
    const own = this.#own;
    return runPasses(trainer, this.#job, {
      report: this.#report,
      isStopping: () => !this.#leavesAlone && this.#leaver !== undefined,
      regrouping: (step) => {
        this.seat.saved(step);
        if (this.#client) this.#client.isSaved = true;
      },
      reasonToRegroup: this.#canRegroup ? () => this.#reasonToRegroup() : undefined,
      stepped: () => this.#chronicle?.stepped(),
      check: () => this.#check(),
      checkpoint: (cost) => recorder?.checkpoint(cost, own.tensors) ?? own.give(),
      flush: async () => recorder?.flush(),
      ...recorder?.judging,
    });
  }

  async #time(trainer: Trainer): Promise<boolean> {
    const { cluster, train } = this.#job;
    const { isProfiled } = this.request;
    const period = isAveraging(cluster) ? cluster.period : 1;
    const timing = await timeSteps(trainer, this.#device, { period, precision: train.precision, isProfiled });
    if (!timing) return true;
    const { msPerStep, phases, peakBytes, profile } = timing;
    const rowsPerStep = trainer.plan.rows / trainer.plan.batches;
    if (profile) this.#report({ event: "profile", ...profile });
    this.#report({ event: "time", msPerStep, rowsPerSecond: (1000 * rowsPerStep) / msPerStep, phases, peakBytes });
    return true;
  }

  #announce({ position, plan, share: { slices, trainers } }: Trainer): void {
    const { network } = this.preparation;
    if (slices < trainers) {
      const message = `Only ${slices} of the ${trainers} trainers will have work, since the run's cluster.slices is ${slices / this.#job.train.accumulate}`;
      this.#report({ event: "note", message });
    }
    this.#report({
      event: "start",
      trainers: this.#job.cluster.trainers,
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
}
