// Everything that can be read and checked before a device is opened or a process started.

import { fitInitialState, FRESH, initFrom, resumeFrom, RunFolder } from "../checkpoint/index.js";
import type { Holder, InitialState, Reuse } from "../checkpoint/index.js";
import type { Adapter, DeviceChoice } from "../compute/index.js";
import { type Encoding, type Handover, loadData, type LoadedData, sliceCapacity, takeOver } from "../data/index.js";
import { UsageError } from "../files/index.js";
import type { Constraint, Network } from "../gradientmachine/index.js";
import { checkedNetworkOf, checkFormulas, checkSolver, refuseFaults, slicesIn, usesOf } from "../job/index.js";
import type { Job, JobDocument, Override, Report } from "../job/index.js";
import { stepRuleOf } from "../optimizers/index.js";
import type { Address } from "../rpc/index.js";
import { checkSplit, isSplit } from "./split.js";
import { checkCriterion } from "./validation.js";

/** One trainer's place in a cluster whose other processes are started elsewhere. */
export interface Place {
  readonly rank: number;
  readonly servers: readonly Address[];
  /** Where the trainers of an all-reduce meet. Without a `token`, trainer 0 listens there. */
  readonly rendezvous?: { readonly address: Address; readonly token?: string };
}

export interface EtcdPlace {
  readonly url: string;
  /** Where this trainer listens if it gets slot 0 of an all-reduce. */
  readonly rendezvous?: Place["rendezvous"];
  /** Gives an address from etcd whatever else is needed to reach it. */
  readonly reach?: (address: Address, use: "listen" | "call") => Address;
}

/** What the user asked for. It is plain data, so that a launcher can hand it to its children. */
export interface RunRequest {
  readonly jobFile: string;
  /** The job itself, if a program has given it. `jobFile` is then only a name for it. */
  readonly job?: object;
  readonly overrides: readonly Override[];
  readonly device: DeviceChoice;
  readonly threads?: number;
  /** The numbers of the adapters that the trainers take in turn. */
  readonly adapters?: readonly number[];
  /** The one that has fallen to this trainer. */
  readonly adapter?: Adapter;
  /** Where a training run goes. Without it, steps are timed and nothing is saved. */
  readonly out?: { readonly path: string; readonly reuse: Reuse };
  /** Whether a timing gives a `profile` event too. */
  readonly isProfiled?: boolean;
  /** Says that a scheduler starts this trainer again: it resumes if it can, and leaves the job to go on when it is stopped. */
  readonly isSupervised?: boolean;
  readonly init?: string;
  /** Makes this process one trainer of several, whose other processes are started elsewhere. */
  readonly join?: Place;
  /** Does the same, with a place that etcd gives it. */
  readonly etcd?: EtcdPlace;
  /** From a launcher: the id of its run, the digests of the job's formulas at its start, and its lock on the folder. */
  readonly launch?: { readonly run: string; readonly formulas: Record<string, string>; readonly lock?: Holder };
  /** The device of the servers that a launcher starts. */
  readonly serverDevice?: DeviceChoice;
  /** The data that the launcher has read, in the scratch file that this process has inherited as `fd`. */
  readonly inherited?: { readonly handover: Handover; readonly fd: number };
}

/** A supervised trainer resumes whatever checkpoint its folder has by now. */
export function resumingIfSupervised(request: RunRequest): RunRequest {
  const { isSupervised, out } = request;
  const resumes = isSupervised && out?.reuse === "refuse" && new RunFolder(out.path).hasCheckpoint;
  return resumes ? { ...request, out: { ...out, reuse: "resume" } } : request;
}

export interface Preparation {
  readonly job: Job;
  readonly data: LoadedData;
  readonly network: Network;
  readonly slices: number;
  /** The caller closes its tensors. */
  readonly origin: InitialState;
  readonly notes: readonly string[];
}

/** Prepares each generation of a job, and reads the data only for the first. */
export class Preparer {
  #data?: LoadedData;

  constructor(
    readonly document: JobDocument<Job>,
    private readonly report?: Report,
  ) {}

  /** `trainers` are those of this generation, which has the slices of the first. */
  async prepare(request: RunRequest, trainers = this.document.value.cluster.trainers): Promise<Preparation> {
    const { document } = this;
    const job = document.value;
    const origin = await findInitialState(request, document);
    try {
      checkSplit(document, origin);
      const { slices = origin.slices ?? job.cluster.trainers } = job.cluster;
      const { seed, batchSize, accumulate } = job.train;
      const cluster = { ...job.cluster, trainers };
      const part = isSplit(job) ? { rank: request.join?.rank ?? 0, trainers } : undefined;
      const networkFor = (encoding: Encoding, rows = Infinity): Network =>
        checkedNetworkOf(
          document,
          encoding,
          sliceCapacity(rows, batchSize * accumulate, slicesIn(cluster, slices) * accumulate),
        );
      const constrain = (encoding: Encoding): Constraint[] => networkFor(encoding).constraints;
      const { inherited } = request;
      const onRead = this.report && reporting(this.report);
      const { encoding, rowSpan, inheritance } = origin;
      const uses = { ...usesOf(job), earlier: inheritance?.inputs };
      const data = (this.#data ??= inherited
        ? await takeOver(inherited.handover, inherited.fd)
        : await loadData(job, { seed, encoding, rowSpan, uses, constrain, part, onRead }));
      if (!part) checkDigest(origin, data.digest);
      const network = networkFor(data.encoding, part ? undefined : data.train.count);
      if (origin.run === undefined && request.out?.reuse !== "resume") refuseFaults(document, network);
      checkFormulas(request.launch?.formulas ?? origin.formulas ?? {}, network);
      checkSolver(document, network);
      checkCriterion(document, network, origin, data.validation);
      const fitted = await fitInitialState(origin, { job, encoding: data.encoding, network });
      const unaveraged = stepRuleOf(job.optimizer).average
        ? network.tables.map(({ name }) => `${name} is sparse, so it is not averaged`)
        : [];
      const notes = [...data.notes, ...network.warnings, ...unaveraged, ...fitted.notes];
      return { job: { ...job, cluster }, data, network, slices, origin: fitted, notes };
    } catch (error) {
      await origin.tensors?.close();
      throw error;
    }
  }

  async dataFor(request: RunRequest): Promise<LoadedData> {
    if (!this.#data) await (await this.prepare(request)).origin.tensors?.close();
    return this.#data!;
  }

  async close(): Promise<void> {
    await this.#data?.close();
  }
}

const FIRST_READING_MS = 2000;
const READING_INTERVAL_MS = 1000;

function reporting(report: Report): (file: string, rows: number) => void {
  let due = performance.now() + FIRST_READING_MS;
  return (file, rows) => {
    if (performance.now() < due) return;
    due = performance.now() + READING_INTERVAL_MS;
    report({ event: "reading", file, rows });
  };
}

export function checkDigest(origin: InitialState, digest: string): void {
  if (origin.digest === undefined || origin.digest === digest) return;
  throw new UsageError(
    "the training data has changed, so --resume cannot continue this run. To go on from it with new data, give its folder to --init",
  );
}

async function findInitialState({ out, init, join }: RunRequest, document: JobDocument<Job>): Promise<InitialState> {
  if (out?.reuse === "resume") {
    const folder = new RunFolder(out.path);
    // Only trainer 0 needs the folder. The others, perhaps on other machines, get their state through the servers.
    if (!join?.rank || folder.hasCheckpoint) {
      const origin = await resumeFrom(folder, document);
      const ignored = init === undefined ? [] : ["--init is ignored, since --resume continues from the checkpoint"];
      return { ...origin, notes: [...ignored, ...origin.notes] };
    }
  }
  return init === undefined ? FRESH : initFrom(init, document);
}
