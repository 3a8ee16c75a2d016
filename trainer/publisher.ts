// Publishes the model while it trains: a base, which is a whole model, and then deltas, each of which names the state
// before it. From time to time a new base of the same chain lets the older deltas go.

import { randomBytes } from "node:crypto";
import { stat } from "node:fs/promises";
import { isDeepStrictEqual } from "node:util";
import { deltaPath, type Publication, readChain, type RunFolder, type RunMetadata } from "../checkpoint/index.js";
import { range, sumOf } from "../compute/index.js";
import type { Clock } from "../optimizers/index.js";
import type { ModelState } from "./model-state.js";
import type { Replica } from "./process.js";

/** A new base is due after `maxDeltas`, or after `minDeltas` once they take `share` of the old base's bytes. */
const COMPACTION = { minDeltas: 8, maxDeltas: 64, share: 1 / 2 };

const readFileSize = async (file: string): Promise<number> => (await stat(file)).size;

/** The chain that is being written. */
interface Chain {
  base: Publication;
  last: Publication;
  baseBytes: number;
  deltaBytes: number;
}

export class Publisher {
  #chain?: Chain;
  /** The last step that needs no publishing. */
  #step: number;
  /** The step that the run had published before it went back to a checkpoint. */
  #aheadStep = 0;
  #atMs = performance.now();

  /** Goes on with the folder's chain, if the run starts from the very state that this ends with. */
  static async open(
    folder: RunFolder,
    replica: Replica,
    state: ModelState,
    seconds: number,
    step: number,
  ): Promise<Publisher> {
    const publisher = new Publisher(folder, replica, state, seconds, step);
    const { run, publication } = replica.initial;
    if (run === undefined) return publisher;
    const found = await readChain(folder.pathOf("model"));
    if (found?.last.run === run) publisher.#aheadStep = found.last.step;
    if (found && isDeepStrictEqual(found.last, publication)) await publisher.#continue(found);
    // A run's first weights are not worth serving.
    if (publisher.#chain || step === 0) return publisher;
    // The folder lacks the state that the run goes on from, so that is due at once.
    publisher.#step = -1;
    publisher.#atMs = -Infinity;
    return publisher;
  }

  private constructor(
    private readonly folder: RunFolder,
    private readonly replica: Replica,
    private readonly state: ModelState,
    private readonly seconds: number,
    step: number,
  ) {
    this.#step = step;
  }

  /** The publication that has the state of `step`, if any has. */
  at(step: number): Publication | undefined {
    return this.#chain?.last.step === step ? this.#chain.last : undefined;
  }

  /** Whether the folder lacks the state of `step`. */
  isBehind(step: number): boolean {
    return step > this.#step;
  }

  /** A run that has gone back first catches up with what it had published, unless it is out of rows. */
  isDue(step: number, isOutOfRows = false): boolean {
    const hasCaughtUp = isOutOfRows || step >= this.#aheadStep;
    return this.isBehind(step) && hasCaughtUp && performance.now() - this.#atMs >= 1000 * this.seconds;
  }

  /** The machine must hold the model's weights. */
  async publish(metadata: RunMetadata<"model">, clock: Clock): Promise<void> {
    const { folder, state } = this;
    const { step } = clock;
    const chain = this.#chain;
    if (chain) {
      const { last: parent } = chain;
      chain.last = { ...parent, sequence: parent.sequence + 1, step };
      const { tables, tensors } = await state.delta(clock);
      await folder.saveDelta(
        { ...chain.last, parent: { sequence: parent.sequence, step: parent.step }, tables },
        tensors,
      );
      chain.deltaBytes += await this.#announce(deltaPath(folder.path, chain.last), step, false);
    } else await state.trackChanges();

    const deltas = chain ? chain.last.sequence - chain.base.sequence : Infinity;
    if (
      deltas >= COMPACTION.maxDeltas ||
      (deltas >= COMPACTION.minDeltas && chain!.deltaBytes >= COMPACTION.share * chain!.baseBytes)
    ) {
      const base = chain?.last ?? { run: this.replica.runId, chain: randomBytes(4).toString("hex"), sequence: 0, step };
      // The deltas since the old base stay, for whoever has opened that, or follows a little behind.
      await folder.saveModel({ ...metadata, publication: base }, await state.model(clock, true), chain?.base.sequence);
      this.#chain = {
        base,
        last: base,
        baseBytes: await this.#announce(folder.pathOf("model"), step, true),
        deltaBytes: 0,
      };
    }
    this.#step = step;
    this.#atMs = performance.now();
  }

  async #announce(file: string, step: number, isBase: boolean): Promise<number> {
    const bytes = await readFileSize(file);
    this.replica.events.emit({ event: "published", step, file, bytes, isBase });
    return bytes;
  }

  /** A chain that cannot be read whole is not continued. */
  async #continue({ base, last }: Pick<Chain, "base" | "last">): Promise<void> {
    const { folder } = this;
    const saved = await folder.openModel().catch(() => undefined);
    if (!saved) return;
    await saved.tensors.close();
    const deltas = range(last.sequence - base.sequence).map((i) =>
      deltaPath(folder.path, { ...base, sequence: base.sequence + 1 + i }),
    );
    const [baseBytes, ...deltaBytes] = await Promise.all([folder.pathOf("model"), ...deltas].map(readFileSize));
    this.#chain = { base, last, baseBytes, deltaBytes: sumOf(deltaBytes) };
    await this.state.trackChanges();
  }
}
