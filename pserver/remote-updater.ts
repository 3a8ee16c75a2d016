// The updater of a trainer whose optimizer is on parameter servers: it pushes gradients and pulls weights.

import { joinArrays } from "../compute/index.js";
import { type Clock, EXPONENTS, type OptimizerOptions, overlap, piecesOf, type Span } from "../optimizers/index.js";
import { storesOf, totalOf } from "../optimizers/index.js";
import type { Stamp } from "../proto/index.js";
import { PIECE_SIZE, toFloats } from "../rpc/index.js";
import type { ParameterClient } from "./client.js";
import type { Connection } from "./connection.js";
import { RemoteTables } from "./remote-tables.js";
import { gradientOf } from "./tables.js";
import { type Intent, ParameterUpdater, type StatePiece, type Step, type TrainerUpdater } from "./updater.js";

export class RemoteUpdater extends ParameterUpdater<{ slice: number }, Intent, Intent> implements TrainerUpdater {
  readonly tables: RemoteTables;
  readonly #shards: readonly { server: Connection; span: Span }[];

  /** `clock` is where training starts. */
  constructor(
    private readonly client: ParameterClient,
    private readonly step: Step,
    optimizer: OptimizerOptions,
    private clock: Clock,
  ) {
    super();
    this.#shards = client.connections.map((server, i, all) => ({ server, span: step.layout.shard(i, all.length) }));
    const stores = step.layout.tables.flatMap((table) => storesOf(table, optimizer));
    this.tables = new RemoteTables(client.connections, stores, step.weights.device, () => this.#stamp);
  }

  async start(state?: AsyncIterable<StatePiece>): Promise<void> {
    if (state) {
      for await (const { vector, offset, values } of state) {
        await this.#across({ offset, size: values.length }, (server, part) => {
          const start = part.offset - offset;
          return server.write(this.#stamp, {
            vector,
            offset: part.offset,
            values: values.subarray(start, start + part.size),
          });
        });
      }
      const lossScale = await this.step.weights.device.read(this.step.lossScale.state);
      await Promise.all(this.#shards.map(({ server }) => server.start(this.#stamp, lossScale)));
    }
    await this.#pull(new Float32Array());
  }

  async startBatch(clock: Clock): Promise<void> {
    this.clock = clock;
  }

  async update({ slice }: { slice: number }): Promise<void> {
    const { layout, gradients, lookups } = this.step;
    const sparse = lookups.map(async (lookup, use) => {
      if (lookup.gradient)
        await this.tables.push(lookup.table, slice * lookups.length + use, await gradientOf(gradients.device, lookup));
    });
    const dense = this.#across({ offset: 0, size: layout.size }, (server, shard) =>
      server.push(this.#stamp, slice, piecesOf(shard, PIECE_SIZE), (span) => gradients.read(span)),
    );
    await Promise.all([dense, ...sparse]);
  }

  async finishBatch(wish: Intent): Promise<Intent> {
    const replies = await Promise.all(
      this.#shards.map(({ server }) => server.finishBatch(this.#stamp, this.clock.pass, wish)),
    );
    this.clock = { ...this.clock, step: this.clock.step + 1 };
    const ofTables = Float32Array.from(this.step.layout.tables, (_, i) =>
      totalOf(replies.map(({ tableSquares }) => tableSquares.slice(i * EXPONENTS))),
    );
    await this.#pull(joinArrays([...replies.map(({ squares }) => toFloats(squares)), ofTables]));
    return replies[0].intent;
  }

  async read(vector: string, span: Span): Promise<Float32Array> {
    return joinArrays(await this.#across(span, (server, part) => server.read(this.#stamp, vector, part)));
  }

  sum(values: readonly number[]): Promise<number[]> {
    return this.client.sum(this.clock.step, values);
  }

  async apply(): Promise<void> {
    const { layout, weights } = this.step;
    for (const piece of piecesOf({ offset: 0, size: layout.size }, PIECE_SIZE))
      weights.write(piece.offset, await this.read("average", piece));
  }

  restore(): Promise<void> {
    return this.#pull(new Float32Array());
  }

  /** The servers refuse an update as it is made, which fails `finishBatch`. */
  check(): Promise<void> {
    return Promise.resolve();
  }

  get #stamp(): Stamp {
    const { job, trainer } = this.client.enrolment;
    return { job, trainer, step: this.clock.step };
  }

  /** Calls each server that owns part of `span`, all at once. */
  #across<T>(span: Span, call: (server: Connection, part: Span) => Promise<T>): Promise<T[]> {
    const parts = this.#shards.map(({ server, span: owned }) => ({ server, part: overlap(span, owned) }));
    return Promise.all(parts.filter(({ part }) => part.size > 0).map(({ server, part }) => call(server, part)));
  }

  async #pull(squares: Float32Array): Promise<void> {
    const { weights, lossScale } = this.step;
    const pulls = this.#shards.map(({ server }, shard) =>
      server.pull(this.#stamp, squares, ({ piece, lossScale: scale }) => {
        if (piece) weights.write(piece.offset, toFloats(piece.values));
        if (scale && shard === 0) weights.device.write(lossScale.state, Float32Array.from(scale.state));
      }),
    );
    await Promise.all(pulls);
  }
}
