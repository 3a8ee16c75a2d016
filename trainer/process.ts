// What a trainer process keeps from one attempt to the next, and the replica of the model that it opens for each.

import { randomUUID } from "node:crypto";
import { type FolderLock, loadTensors, RunFolder } from "../checkpoint/index.js";
import { type Precision, precisionOn, openDevice } from "../compute/index.js";
import { isStream } from "../data/index.js";
import { createMachineIfFits, type GradientMachine } from "../gradientmachine/index.js";
import type { Job, JobDocument, RunEvents } from "../job/index.js";
import type { RankAssignment } from "../pserver/index.js";
import { Phases } from "../util/index.js";
import { stateVectorsIn } from "./model-state.js";
import { type Preparation, Preparer } from "./preparation.js";
import { isClusterMember, resumeIfSupervised, type TrainerRequest } from "./request.js";

/** The model on this trainer's device. It has its frozen tensors and statistics; the weights come from the updater. */
export interface Replica extends Preparation {
  readonly request: TrainerRequest;
  readonly events: RunEvents;
  readonly runId: string;
  readonly rank: number;
  readonly machine: GradientMachine;
  /** `train.precision`, with `auto` resolved for this device. */
  readonly precision: Precision;
  /** A checksum of the frozen tensors, which every trainer loads by itself. */
  readonly frozenChecksum: number;
  readonly phases: Phases;
  /** Only trainer 0 of a training run has the folder. */
  readonly folder?: RunFolder;
  /** Adds work for `close`, which does the last first. */
  onClose(cleanUp: () => unknown): void;
  close(): Promise<void>;
}

export class TrainerProcess {
  /** The id that the run's checkpoints carry, once this trainer knows it. */
  runId?: string;
  readonly preparer: Preparer;
  /** The lock on the folder, kept for as long as this process is the last to have had rank 0. */
  #lock?: FolderLock;

  constructor(
    readonly request: TrainerRequest,
    readonly document: JobDocument<Job>,
    readonly events: RunEvents,
  ) {
    this.runId = request.launcher?.runId;
    this.preparer = new Preparer(document, events);
  }

  /** The caller closes the replica. After a failure, it starts from the run's last checkpoint. */
  async openReplica({ rank, trainers, recoveries, generation }: Omit<RankAssignment, "run">): Promise<Replica> {
    const { events } = this;
    const asked = rank === 0 ? resumeIfSupervised(this.request) : this.request;
    const { out } = asked;
    const folder = out && rank === 0 ? new RunFolder(out.path) : undefined;
    // Other ranks need no checkpoint, but take it in place of --init, whose file the run may have replaced by now,
    // and for the encoding of a stream, whose first files may be gone.
    const { init, data } = this.document.value;
    const needsFolder = rank === 0 || (asked.init ?? init.from) !== undefined || isStream(data);
    const readsFolder = out && this.runId !== undefined && needsFolder;
    const isRecovery = readsFolder === true && (await new RunFolder(out.path).savedRunId()) === this.runId;
    const request: TrainerRequest = isRecovery
      ? { ...asked, out: { ...out, reuse: "resume" }, init: undefined }
      : asked;
    if (folder && generation > 0 && request.out!.reuse !== "resume")
      events.warn(`${folder.path} has no checkpoint of this job, so it starts from the beginning`);
    // A checkpoint is read under the lock, so that no other run can replace it meanwhile.
    if (folder) await this.#lockFolder(folder, request, isRecovery, recoveries);
    else this.#setLock(undefined);

    const cleanUps: (() => unknown)[] = [];
    const onClose = (cleanUp: () => unknown): void => void cleanUps.unshift(cleanUp);
    const close = async (): Promise<void> => {
      for (const cleanUp of cleanUps.splice(0)) await cleanUp();
    };
    try {
      const phases = new Phases();
      let machine!: GradientMachine;
      const preparation = await this.preparer.prepare(request, rank, trainers, async (network) => {
        const onWait = <T>(wait: Promise<T>): Promise<T> => phases.during("device", () => wait);
        const device = await openDevice(request.device, { ...request, onWait });
        onClose(() => device.close());
        const stateVectors = stateVectorsIn({ job: this.document.value, network }, !isClusterMember(request));
        machine = await createMachineIfFits(network, device, stateVectors);
      });
      const { job, data, network, initial } = preparation;
      onClose(() => initial.tensors?.close());
      const { device } = machine;
      const precision = precisionOn(device, job.train.precision);
      if (!device.precisions.includes(precision)) {
        const message = `mixed cannot be used, since ${device.whyNotMixed}; the device is ${device.description}`;
        throw this.document.error(["train", "precision"], message);
      }

      for (const message of preparation.notes) events.note(message);
      const listed = folder ? `, listed in ${folder.badRowsFile}` : "";
      if (data.badRows.length > 0) {
        events.warn(`Bad rows skipped: ${data.badRows.length}${listed}`);
        events.note(`The first: ${data.badRows[0]}`);
      }
      const runId = initial.run ?? this.runId ?? randomUUID();
      if (folder) this.runId = runId;
      const source = { ...initial, seed: job.train.seed };
      await loadTensors(machine, network.runningStatistics, source);
      const frozenChecksum = await loadTensors(machine, network.frozen, source);
      return {
        ...preparation,
        request,
        events,
        runId,
        rank,
        machine,
        precision,
        frozenChecksum,
        phases,
        folder,
        onClose,
        close,
      };
    } catch (error) {
      await close();
      throw error;
    }
  }

  async close(): Promise<void> {
    this.#setLock(undefined);
    await this.preparer.close();
  }

  async #lockFolder(
    folder: RunFolder,
    request: TrainerRequest,
    isRecovery: boolean,
    recoveries: number,
  ): Promise<void> {
    const { out, launcher, isSupervised } = request;
    const isInCluster = isClusterMember(request);
    // If this process has lost its lock, it may take it back only from another trainer of this very job.
    const wasReplaced = isInCluster && isRecovery && !this.#lock?.isHeld();
    const holder = launcher?.lock ?? (wasReplaced ? undefined : this.#lock?.holder);
    if (holder) return folder.borrow(holder, out!.reuse);
    // The lock is broken if a scheduler has restarted this trainer, or a recovery has given it rank 0: the old holder has
    // been replaced. A lone trainer may do so only on its first attempt.
    const breaksLock = isInCluster ? isSupervised || isRecovery : isSupervised && recoveries === 0;
    this.#setLock(await folder.claim(out!.reuse, breaksLock));
  }

  #setLock(lock: FolderLock | undefined): void {
    this.#lock?.release();
    this.#lock = lock;
  }
}
