// Under `sync`, trainers send the data position, the pass's cost and the running statistics with each step. The servers
// then hold all that the job needs to go on from that step if a trainer is lost.

import type { Position } from "../checkpoint/index.js";
import { assign, type Program, sumOf, Variable } from "../compute/index.js";
import { isStream } from "../data/index.js";
import type { Job } from "../job/index.js";
import { isSolver } from "../optimizers/index.js";
import type { RecoveryState } from "../pserver/index.js";
import { PIECE_SIZE } from "../rpc/index.js";
import { asBytes } from "../util/index.js";
import type { Replica } from "./process.js";

const sizeOf = (variables: readonly Variable[]): number => sumOf(variables.map(({ size }) => size));

/**
 * Whether the servers hold all that a recovery needs. On a bf16 wire, in the other modes, under a solver and with a
 * stream, some state is in a trainer alone, and is lost with it.
 */
export function keepsAllOnServers({ cluster, optimizer, data }: Job): boolean {
  return (
    cluster.mode === "sync" && cluster.wire === "f32" && !isSolver(optimizer) && !isStream(data) && cluster.restarts > 0
  );
}

export class RecoveryReporter {
  readonly #statistics: Variable[];
  readonly #packed: Variable;
  #pack?: Program;

  /** Returns nothing if the job would have no use for it. */
  static of(replica: Replica): RecoveryReporter | undefined {
    const isUseful =
      replica.request.out && keepsAllOnServers(replica.job) && sizeOf(replica.machine.runningStatistics) <= PIECE_SIZE;
    return isUseful ? new RecoveryReporter(replica) : undefined;
  }

  /** Only slice 0, which is trainer 0's, updates the running statistics. */
  private constructor(private readonly replica: Replica) {
    this.#statistics = replica.rank === 0 ? replica.machine.runningStatistics : [];
    this.#packed = new Variable([Math.max(1, sizeOf(this.#statistics))]);
  }

  /** `cost` gives the summed cost of this trainer's rows in the pass, up to the batch at `position`. */
  async report({ pass, batch }: Position, cost: Promise<number>): Promise<RecoveryState> {
    const [total, statistics] = await Promise.all([cost, this.#readStatistics()]);
    return { pass, batch: batch + 1, cost: total, statistics: asBytes(statistics) };
  }

  /** Packs the statistics into one buffer first, since every read from a GPU takes about as long, however small. */
  async #readStatistics(): Promise<Float32Array> {
    const { device } = this.replica.machine;
    const statistics = this.#statistics;
    if (statistics.length === 0) return new Float32Array();
    this.#pack ??= await device.compile(
      statistics.map((variable, i) => assign(this.#packed, variable, sizeOf(statistics.slice(0, i)))),
    );
    await this.#pack.run();
    return device.read(this.#packed);
  }
}
