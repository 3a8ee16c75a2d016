// The replies of one call that carry weights or rows. Several are encoded and sent at a time, on the call's network
// thread if it has one, while this thread makes the next.

import type { Replies } from "../../rpc/index.js";
import { type ArrayPool, asBytes, inBackground, SerialQueue } from "../../util/index.js";
import type { WireType } from "../wire.js";

export class TensorReplies<Reply extends { values?: unknown }> {
  readonly #order = new SerialQueue();
  readonly #sent: Promise<void>[] = [];

  constructor(
    private readonly call: Replies<Reply>,
    private readonly wire: WireType,
    private readonly pool: ArrayPool,
    private readonly maxUnsent = 4,
  ) {}

  /** Sends `values` from where they lie, so they must not change until `finish`. */
  async send(reply: Reply, values: Float32Array): Promise<void> {
    await this.#sent.at(-this.maxUnsent);
    this.#queue(reply, values, this.wire === "f32" ? undefined : this.pool.take(Float32Array, values.length));
  }

  /** Sends the `length` values that `fill` writes, and returns its result. */
  async sendFilled<T>(reply: Reply, length: number, fill: (into: Float32Array) => Promise<T>): Promise<T> {
    await this.#sent.at(-this.maxUnsent);
    const values = this.pool.take(Float32Array, length);
    const result = await fill(values);
    this.#queue(reply, values, values);
    return result;
  }

  async finish(): Promise<void> {
    await Promise.all(this.#sent);
  }

  /** `scratch` is from the pool, and takes any rounded values. Rounding may overwrite those that it has passed. */
  #queue(reply: Reply, values: Float32Array, scratch?: Float32Array): void {
    const { call } = this;
    const from = asBytes(values);
    const into = this.wire === "f32" ? from : asBytes(scratch!).subarray(0, 2 * values.length);
    const encoded = into === from ? undefined : inBackground(call.offload({ operation: "narrow", from, into }));
    const begun = this.#order.run(async () => {
      await encoded;
      return { written: call.write({ ...reply, values: into }) };
    });
    const sent = begun.then(async ({ written }) => {
      await written;
      if (scratch) this.pool.give(scratch);
    });
    this.#sent.push(inBackground(sent));
  }
}
