// Sums a gradient over trainers. Each block of a bucket is summed on one of them, in slice order, and then copied to the
// others. That moves as many bytes as a ring, in two hops, and gives the same bits that servers would.

import { otherRanks, type Peers } from "../../collective/index.js";
import type { HostView } from "../../optimizers/index.js";
import { asBytes, evenShare, inBackground, runVectorTask, sharedArray, type Span } from "../../util/index.js";
import { decodeInto, decoding, type Wire } from "../wire.js";

export class Reducer {
  /** The sums are as long as the gradient, though only this trainer's blocks are ever touched. */
  readonly #sums: Float32Array;

  constructor(
    private readonly gradients: HostView,
    private readonly wire: Wire,
    size: number,
    private readonly slices: number,
  ) {
    this.#sums = sharedArray(Float32Array, size);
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
        peers.send(peer, this.wire.encodeGradient(this.gradients.view(blockOf(peer)), blockOf(peer).offset)),
      );
      for (let peer = 0; peer < senders; peer++) {
        const how = microstep === 0 && peer === 0 && !isInPlace ? "set" : "add";
        if (peer !== rank) await this.#receive(peers, peer, sum, how);
        else if (!isInPlace) runVectorTask(decoding("f32", asBytes(this.gradients.view(own)), sum, how));
      }
      await Promise.all(sent);
      if ((microstep + 1) * size < this.slices) return;

      // A trainer's own block never travels as a gradient, so its residual there is free to serve the sum.
      const total = this.wire.encodeGradient(sum, own.offset);
      const copies = otherRanks(peers).flatMap((peer) => [
        peers.send(peer, total),
        this.#receiveTotal(peers, peer, blockOf(peer)),
      ]);
      if (!isInPlace || this.wire.type !== "f32") decodeInto(this.wire.type, total, this.gradients.view(own));
      this.gradients.upload(own);
      await Promise.all(copies);
    };
  }

  #receive(peers: Peers, peer: number, into: Float32Array, how: "set" | "add"): Promise<unknown> {
    const { type, width } = this.wire;
    return peers.receiveFrames(peer, into.length * width, (frame, byteOffset, offload) =>
      offload(decoding(type, frame, into.subarray(byteOffset / width), how)),
    );
  }

  /** A GPU gets each frame as it is, with no copy in the host's view. */
  #receiveTotal(peers: Peers, peer: number, block: Span): Promise<unknown> {
    const { gradients, wire } = this;
    if (gradients.vector.device.hostView) return this.#receive(peers, peer, gradients.view(block), "set");
    return peers.receiveFrames(peer, block.size * wire.width, (frame, byteOffset) =>
      gradients.vector.write(block.offset + byteOffset / wire.width, wire.decode(frame)),
    );
  }
}
