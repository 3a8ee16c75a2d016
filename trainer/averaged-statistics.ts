// Recomputes batch-norm statistics for averaged weights, as PyTorch's `update_bn` does.

import { ceilDiv } from "../compute/index.js";
import { BatchBuffer, type Dataset } from "../data/index.js";
import { type Batch, type GradientMachine, type StatisticsFitter, statisticsFitter } from "../gradientmachine/index.js";
import { evenShare } from "../util/index.js";

/** The size of the sample that the statistics are fitted to: whichever of these is more. */
const SAMPLE = { slices: 32, rows: 8192 };

export class AveragedStatistics {
  readonly #fit: StatisticsFitter;
  readonly #buffer: BatchBuffer;

  /** `sliceRows` are those that a batch norm sees at once in training. */
  constructor(
    private readonly machine: GradientMachine,
    private readonly data: Dataset,
    sliceRows: number,
    private readonly seed: number,
  ) {
    this.#fit = statisticsFitter(machine, sliceRows, seed);
    this.#buffer = new BatchBuffer(sliceRows);
  }

  /** Fits the statistics to the machine's weights after `passes`. Returns a function that restores the old ones. */
  async apply(passes: number): Promise<() => void> {
    const own = await this.machine.readRunningStatistics();
    await this.#fit(this.#sample(passes));
    return () => this.machine.writeRunningStatistics(own);
  }

  /** Slices of even size from the start of the next pass's shuffle, which streamed data has already read ahead. */
  async *#sample(pass: number): AsyncGenerator<Batch> {
    const { capacity } = this.#buffer;
    const count = Math.min(this.data.count, Math.max(SAMPLE.rows, SAMPLE.slices * capacity));
    const slices = ceilDiv(count, capacity);
    for (let slice = 0; slice < slices; slice++) {
      const { offset, size } = evenShare({ offset: 0, size: count }, slice, slices);
      const { source, rows } = await this.data.pick({ seed: this.seed, pass }, offset, offset + size);
      yield this.#buffer.fill(source, rows);
    }
  }
}
