// Trainers that reach one another directly, with no server between them.

import { exchange, gathered, type PeerMesh, type Peers } from "../../collective/index.js";
import { range } from "../../compute/index.js";
import { toBytes } from "../../rpc/index.js";
import type { Phases } from "../../util/index.js";
import type { ProcessGroup } from "../updater.js";

/** Some JSON, and arrays, which arrive as their bytes. */
export interface Parcel<Facts, Bytes = Uint8Array> {
  readonly facts: Facts;
  readonly arrays: readonly Bytes[];
}

export class PeerGroup implements ProcessGroup {
  constructor(
    readonly mesh: PeerMesh,
    private readonly phases: Phases,
  ) {}

  /** As the clique's, with its time counted: as `waiting` if it carries only a few numbers. */
  collective<T>(phase: "wire" | "waiting", call: string, algorithm: (peers: Peers) => Promise<T>): Promise<T> {
    return this.phases.during(phase, () => this.mesh.collective(call, algorithm));
  }

  /** In rank order. */
  async sum(terms: readonly number[]): Promise<number[]> {
    const all = await this.collective("waiting", `sum(${terms.length})`, (peers) => gathered(peers, terms));
    return terms.map((_, i) => range(this.mesh.size).reduce((sum, rank) => sum + all[rank * terms.length + i], 0));
  }

  hand(taker: number, values: Float32Array): Promise<unknown> {
    return this.mesh.direct("send", taker, `${values.length} f32`, (peers) => peers.send(taker, toBytes(values)));
  }

  async take(giver: number, count: number): Promise<Float32Array> {
    const values = new Float32Array(count);
    await this.mesh.direct("recv", giver, `${count} f32`, (peers) => peers.receive(giver, toBytes(values)));
    return values;
  }

  /** Gives every trainer the parcels of all that have one, in rank order. `topic` names the call in errors. */
  share<Facts>(topic: string, own?: Parcel<Facts, ArrayBufferView>): Promise<Parcel<Facts>[]> {
    const head = Buffer.from(own ? JSON.stringify([own.facts, own.arrays.map(({ byteLength }) => byteLength)]) : "");
    const body = Buffer.concat([...(own?.arrays ?? []).map(toBytes), head]);
    return this.collective("wire", `share(${topic})`, async (peers) => {
      const lengths = await gathered(peers, [body.length, head.length]);
      const bodies = range(peers.size).map((rank) => Buffer.allocUnsafeSlow(lengths[2 * rank]));
      await exchange(
        peers,
        () => body,
        (rank) => bodies[rank],
      );
      return bodies.flatMap((bytes, rank) => (bytes.length > 0 ? unpack<Facts>(bytes, lengths[2 * rank + 1]) : []));
    });
  }
}

function unpack<Facts>(bytes: Buffer, headLength: number): Parcel<Facts> {
  const [facts, lengths] = JSON.parse(bytes.toString("utf8", bytes.length - headLength)) as [Facts, number[]];
  let start = 0;
  return { facts, arrays: lengths.map((length) => bytes.subarray(start, (start += length))) };
}
