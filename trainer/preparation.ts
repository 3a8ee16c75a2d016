// Everything that can be read and checked without a device, and before a process is started.

import { adaptInitialState, checkDigest, FRESH_STATE, initFrom, resumeFrom, RunFolder } from "../checkpoint/index.js";
import type { InitialState } from "../checkpoint/index.js";
import { type Encoding, isStream, loadData, type LoadedData, openSharedData } from "../data/index.js";
import type { Constraint, Network } from "../gradientmachine/index.js";
import { buildJobNetwork, checkFormulas, checkSolver, inputRoles, refuseFaults, slicesIn } from "../job/index.js";
import type { Job, JobDocument, RunEvents } from "../job/index.js";
import { stepRuleOf } from "../optimizers/index.js";
import { sliceCapacity } from "./pass-plan.js";
import type { TrainerRequest } from "./request.js";
import { checkSplit, isSplit } from "./split.js";
import { checkCriterion, checkLabelled } from "./validation.js";

export interface Preparation {
  readonly job: Job;
  readonly data: LoadedData;
  readonly network: Network;
  readonly slices: number;
  /** The caller closes its tensors. */
  readonly initial: InitialState;
  readonly notes: readonly string[];
}

/** Prepares each generation of a job, and reads the data only for the first. */
export class Preparer {
  #data?: LoadedData;

  constructor(
    readonly document: JobDocument<Job>,
    private readonly events?: RunEvents,
  ) {}

  /**
   * `trainers` are those of this generation, which has the slices of the first. `beforeWeights` may refuse the network
   * before the weights of `--init` are read.
   */
  async prepare(
    request: TrainerRequest,
    rank = 0,
    trainers = this.document.value.cluster.trainers,
    beforeWeights?: (network: Network) => Promise<void>,
  ): Promise<Preparation> {
    const { document } = this;
    const job = document.value;
    const initial = await findInitialState(request, rank, document);
    try {
      checkSplit(document, initial);
      const { slices = initial.slices ?? job.cluster.trainers } = job.cluster;
      const { seed, batchSize, accumulate } = job.train;
      const cluster = { ...job.cluster, trainers };
      const shard = isSplit(job) ? { rank, trainers } : undefined;
      const networkFor = (encoding: Encoding, rows = Infinity): Network =>
        buildJobNetwork(
          document,
          encoding,
          sliceCapacity(rows, batchSize * accumulate, slicesIn(cluster, slices) * accumulate),
        );
      const constrain = (encoding: Encoding): Constraint[] => networkFor(encoding).constraints;
      const inherited = request.launcher?.data;
      const onRead = this.events && throttleReading(this.events);
      const { encoding, rowSpan, warmStart } = initial;
      const uses = { ...inputRoles(job), pretrained: warmStart?.inputs };
      const data = (this.#data ??= inherited
        ? await openSharedData(inherited.sharedData, inherited.fd)
        : await loadData(job, { seed, encoding, rowSpan, uses, constrain, shard, onRead }));
      if (!shard) checkDigest(initial, data.digest);
      const network = networkFor(data.encoding, shard || isStream(job.data) ? undefined : data.train.count);
      if (isStream(job.data) && stepRuleOf(job.optimizer).average && network.runningStatistics.length > 0)
        throw document.error(
          ["optimizer", "average"],
          "batchNorm's statistics for averaged weights need a pass over all the rows, which data.follow does not keep",
        );
      if (initial.run === undefined && request.out?.reuse !== "resume") refuseFaults(document, network);
      checkFormulas(request.launcher?.formulas ?? initial.formulas ?? {}, network);
      checkSolver(document, network);
      if (job.cluster.fragments && network.tables.length > 0)
        throw document.error(
          ["cluster", "fragments"],
          `expected only with no sparse table, but ${network.tables[0].name} is sparse. Remove this key`,
        );
      await checkLabelled(document, network, data);
      checkCriterion(document, network, initial, data.validation);
      await beforeWeights?.(network);
      const fitted = await adaptInitialState(initial, { job, encoding: data.encoding, network });
      const unaveraged = stepRuleOf(job.optimizer).average
        ? network.tables.map(({ name }) => `${name} is sparse, so it is not averaged`)
        : [];
      const notes = [...data.notes, ...network.warnings, ...unaveraged, ...fitted.notes];
      return { job: { ...job, cluster }, data, network, slices, initial: fitted, notes };
    } catch (error) {
      await initial.tensors?.close();
      throw error;
    }
  }

  async loadData(request: TrainerRequest, rank = 0): Promise<LoadedData> {
    if (!this.#data) await (await this.prepare(request, rank)).initial.tensors?.close();
    return this.#data!;
  }

  async close(): Promise<void> {
    await this.#data?.close();
  }
}

const FIRST_READING_MS = 2000;
const READING_INTERVAL_MS = 1000;

function throttleReading(events: RunEvents): (file: string, rows: number) => void {
  let due = performance.now() + FIRST_READING_MS;
  return (file, rows) => {
    if (performance.now() < due) return;
    due = performance.now() + READING_INTERVAL_MS;
    events.emit({ event: "reading", file, rows });
  };
}

async function findInitialState(
  { out, init }: TrainerRequest,
  rank: number,
  document: JobDocument<Job>,
): Promise<InitialState> {
  if (out?.reuse === "resume") {
    const folder = new RunFolder(out.path);
    // Only trainer 0 needs the folder. The others, perhaps on other machines, get their state through the servers.
    if (rank === 0 || folder.hasCheckpoint) {
      const initial = await resumeFrom(folder, document);
      const ignored = init === undefined ? [] : ["--init is ignored, since --resume continues from the checkpoint"];
      return { ...initial, notes: [...ignored, ...initial.notes] };
    }
  }
  const path = init ?? document.value.init.from;
  return path === undefined ? FRESH_STATE : initFrom(path, document);
}
