// Sums a gradient over trainers. Each block of a bucket is summed on one of them, in slice order, and then copied to the
// others. That moves as many bytes as a ring, in two hops, and gives the same bits that servers would.

import { otherRanks, type Peers } from "../../collective/index.js";
import type { HostView } from "../../optimizers/index.js";
import { addInto, asBytes, copyInto, evenShare, inBackground, sharedArray, type Span } from "../../util/index.js";
import type { Wire } from "../wire.js";

export class Reducer {
  /** The sums are as long as the gradient, though only this trainer's blocks are ever touched. */
  readonly #sums: Float32Array;
  readonly #encoded: Uint16Array;

  constructor(
    private readonly gradients: HostView,
    private readonly wire: Wire,
    size: number,
    private readonly slices: number,
  ) {
    this.#sums = sharedArray(Float32Array, size);
    this.#encoded = wire.createBuffer(size);
  }

  /**
   * Starts to read a bucket, if this trainer `hasSlice` in the microstep, and returns the collective that adds that microstep's
   * slices. After the last microstep, the sum is in every trainer's gradients.
   */
  prepare(bucket: Span, microstep: number, hasSlice: boolean): (peers: Peers) => Promise<void> {
    const downloaded = hasSlice ? inBackground(this.gradients.download(bucket)) : undefined;
    return async (peers) => {
      const { rank, size } = peers;
      const blockOf = (peer: number): Span => evenShare(bucket, peer, size);
      const own = blockOf(rank);
      const senders = Math.min(size, this.slices - microstep * size);
      // a + b equals b + a exactly, so with one microstep, ranks 0 and 1 can add to their own gradients and keep the bits.
      const isInPlace = this.slices <= size && rank < Math.min(2, senders);
      const sum = isInPlace ? this.gradients.view(own) : this.#sums.subarray(own.offset, own.offset + own.size);

      await downloaded;
      const sent = (hasSlice ? otherRanks(peers) : []).map((peer) =>
        peers.send(peer, this.#encode(blockOf(peer), this.gradients.view(blockOf(peer)))),
      );
      for (let peer = 0; peer < senders; peer++) {
        const combine = microstep === 0 && peer === 0 && !isInPlace ? assignTo : addInto;
        if (peer !== rank) await this.#receive(peers, peer, sum, combine);
        else if (!isInPlace) combine(sum, this.gradients.view(own));
      }
      await Promise.all(sent);
      if ((microstep + 1) * size < this.slices) return;

      const total = this.#encode(own, sum);
      const copies = otherRanks(peers).flatMap((peer) => [
        peers.send(peer, total),
        this.#receive(peers, peer, this.gradients.view(blockOf(peer)), assignTo),
      ]);
      if (!isInPlace || this.wire.type !== "f32") this.wire.decodeInto(total, this.gradients.view(own));
      await Promise.all(copies);
      this.gradients.upload(bucket);
    };
  }

  /** A trainer's own block never travels as a gradient, so its residual there is free to serve the sum. */
  #encode({ offset }: Span, values: Float32Array): Uint8Array {
    return this.wire.encodeGradient(values, offset, this.#encoded.subarray(offset));
  }

  #receive(peers: Peers, peer: number, into: Float32Array, combine: typeof addInto): Promise<unknown> {
    const { width } = this.wire;
    return peers.receiveFrames(peer, into.length * width, (frame, byteOffset) => {
      combine(into.subarray(byteOffset / width, (byteOffset + frame.length) / width), this.wire.decode(frame));
    });
  }
}

function assignTo(into: Float32Array, values: Float32Array): void {
  copyInto(asBytes(into), asBytes(values));
}
