// Trainers that reach one another directly, with no server between them.

import { allGatherNumbers, exchange, type PeerMesh, type Peers } from "../../collective/index.js";
import { range } from "../../compute/index.js";
import { asBytes, type Phases } from "../../util/index.js";
import type { ProcessGroup } from "../process-group.js";

/** Some JSON, and arrays, which arrive as their bytes. */
export interface Message<Metadata, Bytes = Uint8Array> {
  readonly metadata: Metadata;
  readonly arrays: readonly Bytes[];
}

export class PeerGroup implements ProcessGroup {
  constructor(
    readonly mesh: PeerMesh,
    private readonly phases: Phases,
  ) {}

  /** Runs a collective and accounts for its time: as `waiting` if it carries only a few numbers. */
  collective<T>(
    phase: "wire" | "waiting",
    call: string,
    algorithm: (peers: Peers) => Promise<T>,
    queue?: number,
  ): Promise<T> {
    return this.phases.during(phase, () => this.mesh.collective(call, algorithm, queue));
  }

  /** Adds in rank order. */
  async allReduce(terms: readonly number[]): Promise<number[]> {
    const all = await this.collective("waiting", `allReduce(${terms.length})`, (peers) =>
      allGatherNumbers(peers, terms),
    );
    return terms.map((_, i) => range(this.mesh.size).reduce((sum, rank) => sum + all[rank * terms.length + i], 0));
  }

  send(destination: number, values: Float32Array): Promise<unknown> {
    return this.mesh.direct("send", destination, `${values.length} f32`, (peers) =>
      peers.send(destination, asBytes(values)),
    );
  }

  async recv(source: number, count: number): Promise<Float32Array> {
    const values = new Float32Array(count);
    await this.mesh.direct("recv", source, `${count} f32`, (peers) => peers.receive(source, asBytes(values)));
    return values;
  }

  /** Gives every trainer the messages of all that have one, in rank order. `topic` names the call in errors. */
  allGatherObject<Metadata>(topic: string, own?: Message<Metadata, ArrayBufferView>): Promise<Message<Metadata>[]> {
    const head = Buffer.from(own ? JSON.stringify([own.metadata, own.arrays.map(({ byteLength }) => byteLength)]) : "");
    const body = Buffer.concat([...(own?.arrays ?? []).map(asBytes), head]);
    return this.collective("wire", `allGatherObject(${topic})`, async (peers) => {
      const lengths = await allGatherNumbers(peers, [body.length, head.length]);
      const bodies = range(peers.size).map((rank) => Buffer.allocUnsafeSlow(lengths[2 * rank]));
      await exchange(
        peers,
        () => body,
        (rank) => bodies[rank],
      );
      return bodies.flatMap((bytes, rank) => (bytes.length > 0 ? unpack<Metadata>(bytes, lengths[2 * rank + 1]) : []));
    });
  }
}

function unpack<Metadata>(bytes: Buffer, headLength: number): Message<Metadata> {
  const [metadata, lengths] = JSON.parse(bytes.toString("utf8", bytes.length - headLength)) as [Metadata, number[]];
  let start = 0;
  return { metadata, arrays: lengths.map((length) => bytes.subarray(start, (start += length))) };
}
