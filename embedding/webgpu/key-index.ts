// The index on a GPU: its buffers, and the order in which its shaders run.

import { labelled, type ShaderDevice, Variable } from "../../compute/index.js";
import { undoOnFailure } from "../../util/index.js";
import { readWords } from "../backend.js";
import type { Entries, KeyBatch, KeyIndex, Overflow, Scoring } from "../backend.js";
import { BUCKET_SIZE, type Buckets, cellsFor, longsOf } from "../keys.js";
import * as kernels from "./key-index-wgsl.js";
import { Shaders } from "./shader.js";

const OVERFLOW_WORDS = 4;

export class GpuKeyIndex implements KeyIndex {
  /** `heads` holds each bucket's first new key plus 1, the table's size, and the counts of evicted and refused keys. */
  readonly #buffers: Record<"residents" | "scores" | "digests" | "heads", Variable>;
  readonly #scratch = new Map<KeyBatch, Record<"cells" | "links" | "victims", Variable>>();
  readonly #shaders: Shaders;
  #evicted?: KeyBatch;

  static async create(device: ShaderDevice, buckets: Buckets, label: string): Promise<GpuKeyIndex> {
    const index = labelled(label, () => new GpuKeyIndex(device, buckets, label));
    await undoOnFailure(device.allocate(Object.values(index.#buffers)), () => index.release());
    return index;
  }

  private constructor(
    private readonly device: ShaderDevice,
    private readonly buckets: Buckets,
    private readonly label: string,
  ) {
    const slots = buckets.count * BUCKET_SIZE;
    const words = [2 * slots, 2 * slots, slots / 4, buckets.count + 1 + OVERFLOW_WORDS];
    const [residents, scores, digests, heads] = words.map((size) => new Variable([size], "u32"));
    this.#buffers = { residents, scores, digests, heads };
    this.#shaders = new Shaders(device);
  }

  locate(batch: KeyBatch, withScores: boolean): Promise<void> {
    return this.#run(batch, `locate ${withScores}`, () => kernels.locate(withScores));
  }

  async touch(batch: KeyBatch, scoring: Scoring, inserts: boolean): Promise<void> {
    const cellCount = cellsFor(batch.capacity);
    if (!this.#scratch.has(batch)) {
      const [cells, links, victims] = [cellCount, batch.capacity, batch.capacity].map((count) =>
        labelled(this.label, () => new Variable([count, 4], "u32")),
      );
      await this.device.allocate([cells, links, victims]);
      this.#scratch.set(batch, { cells, links, victims });
    }
    await this.#run(batch, `claim ${scoring}`, () => kernels.claim(cellCount, scoring));
    await this.#run(batch, `touch ${scoring} ${inserts}`, () => kernels.touch(cellCount, scoring, inserts));
  }

  /** A batch must always come with the same `evicted`. */
  async admit(batch: KeyBatch, scoring: Scoring, evicted?: KeyBatch): Promise<void> {
    const admitsBest = scoring === "count";
    await this.#run(batch, `resolve ${admitsBest}`, () => kernels.resolve(admitsBest));
    await this.#run(batch, "confirm", kernels.confirm);
    if (!evicted) return;
    this.#evicted = evicted;
    const { header: evictedHeader, keys: evictedKeys, scores: evictedScores, slots: sources } = evicted;
    await this.#run(batch, "pack", kernels.pack, { evictedHeader, evictedKeys, evictedScores, sources });
  }

  async evictedCount(): Promise<number> {
    return (await readWords(this.device, this.#evicted!.header, 0, 1))[0];
  }

  async overflow(): Promise<Overflow> {
    const words = await readWords(this.device, this.#buffers.heads, this.buckets.count + 1, OVERFLOW_WORDS);
    const [evicted, refused] = longsOf(words);
    return { evicted: Number(evicted), refused: Number(refused) };
  }

  resetOverflow(): void {
    this.device.write(this.#buffers.heads, new Uint32Array(OVERFLOW_WORDS), this.buckets.count + 1);
  }

  freeSlots(batch: KeyBatch): Promise<void> {
    return this.#run(batch, "free", kernels.freeSlots);
  }

  async read(first: number, count: number): Promise<Entries & { digests: Uint8Array }> {
    const [keys, scores, digests] = await Promise.all([
      readWords(this.device, this.#buffers.residents, 2 * first, 2 * count),
      readWords(this.device, this.#buffers.scores, 2 * first, 2 * count),
      readWords(this.device, this.#buffers.digests, first / 4, count / 4),
    ]);
    return { keys, scores, digests: new Uint8Array(digests.buffer) };
  }

  async size(): Promise<number> {
    return (await readWords(this.device, this.#buffers.heads, this.buckets.count, 1))[0];
  }

  clear(): void {
    this.device.write(this.#buffers.digests, new Uint32Array(this.#buffers.digests.size));
    this.device.write(this.#buffers.heads, Uint32Array.of(0), this.buckets.count);
  }

  release(): void {
    for (const buffers of [this.#buffers, ...this.#scratch.values()]) this.device.release(Object.values(buffers));
  }

  #run(batch: KeyBatch, name: string, write: () => kernels.IndexKernel, more = {}): Promise<void> {
    return this.#shaders.run(batch, name, () => {
      const { functions = "", ...kernel } = write();
      const variables = { ...this.#buffers, ...this.#scratch.get(batch), batchScores: batch.scores, ...more };
      return { ...kernel, variables, functions: `${kernels.prelude(this.buckets)}\n${functions}` };
    });
  }
}
