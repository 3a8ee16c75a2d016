// One trainer process through all the generations of its job. When something is lost, every trainer gives its generation
// up, and those that muster for the next go on from the last checkpoint, with the run's slices dealt anew.

import { randomUUID } from "node:crypto";
import { type FolderLock, RunFolder } from "../../checkpoint/index.js";
import { UsageError } from "../../files/index.js";
import { changesBetween, fingerprint, leastTrainersOf } from "../../job/index.js";
import type { Job, JobDocument, Report } from "../../job/index.js";
import { RendezvousClient } from "../../pserver/index.js";
import { PeerLostError, PreconditionError } from "../../rpc/index.js";
import { FailureSignal, waitForPeers } from "../../util/index.js";
import { RepeatedFailures, UnsavedStopError } from "../failures.js";
import { type Place, Preparer, resumingIfSupervised, type RunRequest } from "../preparation.js";
import { type Observer, runSession } from "../session.js";
import { type Directory, directoryOf, Redundant } from "./discovery.js";
import { isLoss, type Seat } from "./join.js";

export async function runTrainer(request: RunRequest, document: JobDocument<Job>, observer: Observer): Promise<void> {
  const directory = await directoryOf(request, document.value);
  const preparer = new Preparer(document, observer.report);
  try {
    await new Career(request, document.value, observer, directory, preparer).run();
  } finally {
    await Promise.all([preparer.close(), directory.close()]);
  }
}

class Career {
  /** The run's id, once this trainer has been told it. */
  #run?: string;
  #recoveries = 0;
  /** What ended the last generation. */
  #loss?: Error;
  readonly #restarts: number;
  /** The way into the next generation, until training starts. */
  #attempt?: Attempt;
  /** Whether it has been stopped, and waits for no further generation. */
  #isLeaving = false;
  /** While it is `training`, it has steps that no checkpoint holds. Once it has `stopped`, no loss starts it again. */
  #state: "atCheckpoint" | "training" | "stopped" = "atCheckpoint";
  /** That of the checkpoint, if the last generation ended by making it. */
  #savedStep?: number;
  /** Is aborted by a signal to this process, or to a server of a job that nobody supervises. */
  readonly #stop = new AbortController();
  /** What kept a stop from saving. */
  #unsaved?: Error;
  readonly #failures = new RepeatedFailures();
  #fatal?: Error;
  /** Is held for as long as this trainer is the last to have led. */
  #lock?: FolderLock;

  constructor(
    private readonly request: RunRequest,
    private readonly job: Job,
    private readonly observer: Observer,
    private readonly directory: Directory,
    private readonly preparer: Preparer,
  ) {
    this.#run = request.launch?.run;
    // A launcher recovers by starting new processes, and a timing has nothing to recover.
    this.#restarts = request.launch || !request.out ? 0 : job.cluster.restarts;
  }

  async run(): Promise<void> {
    const { join, etcd, isSupervised } = this.request;
    const { signal } = this.observer;
    let deadline: NodeJS.Timeout | undefined;
    // Trainers tell one another of a stop within a step, so one that comes during a recovery waits a lease for training to resume.
    this.#stop.signal.addEventListener("abort", () => {
      if (isSupervised || !(join ?? etcd)) this.#leave();
      else deadline = setTimeout(() => this.#leave(), 1000 * this.job.cluster.lease);
    });
    const stop = (): void => this.#stop.abort();
    if (signal?.aborted) stop();
    signal?.addEventListener("abort", stop);
    try {
      if (await this.#isTooLate()) throw new Redundant();
      await this.#serveAll();
      if (this.#unsaved) throw this.#unsaved;
    } catch (error) {
      if (!(error instanceof Redundant || (this.#loss && (await this.#isTooLate()))))
        throw this.#unsaved ? new UnsavedStopError(this.#unsaved) : error;
      this.#report({ event: "note", message: "The job has ended without this trainer" });
    } finally {
      signal?.removeEventListener("abort", stop);
      clearTimeout(deadline);
      this.#lock?.release();
    }
  }

  /** A scheduler may start a trainer again when the others have finished, and would count it a failure to find nobody. */
  async #isTooLate(): Promise<boolean> {
    const { isSupervised, join, etcd, launch, out } = this.request;
    if (!isSupervised || launch || !(join ?? etcd)) return false;
    const done = await new RunFolder(out!.path).finishedJob();
    return done?.train.passes === this.job.train.passes && changesBetween(done, this.job).length === 0;
  }

  #leave(): void {
    this.#isLeaving = true;
    if (this.#loss) this.#attempt?.failure.set(new PeerLostError("a trainer was stopped"));
  }

  readonly #report: Report = (event) => {
    if (event.event === "start") {
      this.#attempt = undefined;
      this.#state = "training";
      this.directory.settle();
    }
    this.#failures.observe(event);
    if (event.event === "stopped") this.#state = "stopped";
    this.observer.report(event);
  };

  async #serveAll(): Promise<void> {
    for (;;) {
      try {
        return await this.#serve();
      } catch (error) {
        const { report } = this.observer;
        const isAskedToStop = this.#stop.signal.aborted;
        const hasLostSteps = this.#state === "training";
        // A launcher speaks for its children.
        if (hasLostSteps && isAskedToStop && !this.request.launch) this.#unsaved ??= error as Error;
        if (!isLoss(error) || this.#restarts === 0) throw error;
        if (this.#state === "stopped") return;
        const isSpent = this.#recoveries >= this.#restarts;
        const step = hasLostSteps ? undefined : this.#savedStep;
        if (this.#isLeaving || (isSpent && isAskedToStop))
          return this.#unsaved ? undefined : report({ event: "stopped", step, out: this.request.out!.path });
        if (isSpent) throw new Error(`${error.message}, and the job has used its ${this.#restarts} cluster.restarts`);
        // Only the leader, which has the lock, hears of checkpoints.
        if (hasLostSteps && this.#lock) this.#fatal = this.#failures.add(error);
        this.#loss = error;
        this.#state = "atCheckpoint";
        this.#savedStep = step;
        report({ event: "recovery", cause: error.message });
      }
    }
  }

  /** Takes part in one generation. */
  async #serve(): Promise<void> {
    const { request } = this;
    const { failure, place, seat, volunteering } = await this.#findSeat();
    try {
      this.#run = seat.run || this.#run;
      this.#recoveries = seat.recoveries;
      const join = place && { ...place, rank: seat.rank };
      const run = this.#run ?? randomUUID();
      const restarts = this.#restarts - seat.recoveries;
      const enrolled = (told: string): void => void (this.#run = told);
      const isKnown = this.#run !== undefined;
      if (seat.rank > 0) {
        this.#lock?.release();
        this.#lock = undefined;
      }
      const care: Pick<Seat, "fatal" | "lock" | "locked" | "saved" | "stop"> = {
        fatal: this.#fatal,
        lock: this.#lock,
        locked: (lock) => {
          this.#lock?.release();
          this.#lock = lock;
        },
        saved: (step) => {
          this.#state = "atCheckpoint";
          this.#savedStep = step;
        },
        stop: () => this.#stop.abort(),
      };
      this.#fatal = undefined;
      await runSession(
        { ...(seat.rank === 0 ? resumingIfSupervised(request) : request), join },
        this.preparer,
        { ...seat, run, isKnown, restarts, failure, enrolled, ...care },
        { report: this.#report, signal: this.#stop.signal },
      );
      if (seat.rank === 0) await this.directory.finish();
    } finally {
      failure.set(new Halt());
      volunteering?.close();
    }
  }

  /** Only what has lost its place in a job, or may be coming late to one, has to ask for it. */
  async #findSeat(): Promise<Seating> {
    const { cluster } = this.job;
    const loss = this.#loss;
    const timeoutSeconds = loss ? cluster.recoveryTimeout : cluster.timeout;
    const patience = { timeoutSeconds, onWait: (message: string) => this.observer.report({ event: "note", message }) };
    const attempt: Attempt = (this.#attempt = { failure: new FailureSignal() });
    try {
      return await waitForPeers(
        this.#ask(attempt),
        () => attempt.volunteering?.missing ?? this.directory.missing,
        patience,
      );
    } catch (error) {
      this.#attempt = undefined;
      attempt.failure.set(new Halt());
      attempt.volunteering?.close();
      if (error instanceof PreconditionError) throw new UsageError(error.message);
      if (error instanceof PeerLostError) throw error;
      throw loss && !(error instanceof UsageError || error instanceof Redundant)
        ? new Error(`${loss.message}, and then ${(error as Error).message}`)
        : error;
    }
  }

  /** Asks again for as long as what it asks is lost. */
  async #ask(attempt: Attempt): Promise<Seating> {
    const { cluster } = this.job;
    for (; ; [attempt.failure, attempt.volunteering] = [new FailureSignal(), undefined]) {
      const { failure } = attempt;
      try {
        const place = await this.directory.find(failure);
        if (!place?.servers.length || !(await this.#mustAsk(place))) {
          const recoveries = this.#recoveries + Number(this.#loss !== undefined);
          return {
            failure,
            place,
            seat: { generation: 0, rank: place?.rank ?? 0, trainers: cluster.trainers, recoveries, run: "" },
          };
        }
        const volunteering = new RendezvousClient(place.servers[0], await this.#volunteer(place), failure);
        attempt.volunteering = volunteering;
        return { failure, place, volunteering, seat: await volunteering.seat };
      } catch (error) {
        attempt.volunteering?.close();
        if (!(error instanceof PeerLostError) || this.#isLeaving || this.#attempt !== attempt) throw error;
      }
    }
  }

  /** Trainer 0 would take the folder from whoever leads in its place, so it asks first if that may be so. */
  async #mustAsk({ rank }: Place): Promise<boolean> {
    if (this.#restarts === 0) return false;
    if (this.#loss || rank >= this.job.cluster.trainers) return true;
    const { path, reuse } = resumingIfSupervised(this.request).out!;
    const folder = new RunFolder(path);
    return rank === 0 && (folder.isLocked || (reuse !== "refuse" && folder.hasCheckpoint));
  }

  async #volunteer({ rank: slot, rendezvous }: Place): Promise<ConstructorParameters<typeof RendezvousClient>[1]> {
    const { request, job } = this;
    const { cluster } = job;
    // The trainers of an all-reduce meet on the machine of slot 0, so no other can lead them.
    const saved = rendezvous && slot > 0 ? undefined : await new RunFolder(request.out!.path).savedRun();
    return {
      job: fingerprint(job, await this.preparer.dataFor({ ...request, join: { rank: slot, servers: [] } }), 0, false),
      slot,
      trainers: cluster.trainers,
      leastTrainers: leastTrainersOf(job),
      replaceWithinSeconds: cluster.replaceWithin,
      leaseSeconds: cluster.lease,
      isRecovering: this.#loss !== undefined,
      recoveries: this.#recoveries,
      run: this.#run,
      saved,
    };
  }
}

/** Ends whatever still waits or watches for a generation. */
class Halt extends Error {}

interface Attempt {
  failure: FailureSignal;
  volunteering?: RendezvousClient;
}

interface Seating extends Attempt {
  readonly place?: Place;
  readonly seat: Pick<Seat, "generation" | "rank" | "trainers" | "recoveries" | "run">;
}
