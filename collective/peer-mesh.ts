// The ranks of one communicator, and the ordered streams between them. A receiver reads a stream only when it needs its
// next frame, so nothing that comes early is buffered here, and flow control holds the sender back.

import { setTimeout as sleep } from "node:timers/promises";
import { ceilDiv, range, roundUp } from "../compute/index.js";
import type { RankAddress } from "../proto/index.js";
import { HANDSHAKE_SECONDS, isLoopback, type Offload } from "../rpc/index.js";
import {
  copyInto,
  type FailureSignal,
  formatRanks,
  SerialQueue,
  type WaitOptions,
  withTimeout,
} from "../util/index.js";
import type { Combine } from "./elements.js";
import { Endpoint, type FrameStream } from "./endpoint.js";
import { ANSWER_MS, FailureDetector } from "./failure-detector.js";
import { registerRank, type UniqueId } from "./rendezvous.js";

export const FRAME_BYTES = 1 << 19;
/** A transfer with too few frames for its threads has smaller ones, down to this. */
const MIN_FRAME_BYTES = 1 << 17;
/** The fewest bytes, over all of a rank's peers, for which crossing to network threads saves more time than it costs. */
const THREADED_BYTES = 1 << 20;

/** The frame stays until it has returned, or resolved. */
type OnFrame = (frame: Uint8Array, byteOffset: number, offload: Offload) => void | Promise<void>;

/** What an algorithm sees of the other ranks. Transfers with one peer happen in the order of their calls. */
export interface Peers {
  readonly rank: number;
  readonly size: number;
  /** Resolves when `bytes` may be changed again. */
  send(peer: number, bytes: Uint8Array): Promise<unknown>;
  /** Copies what `peer` sends into `into`, or combines it with that, a frame at a time. */
  receive(peer: number, into: Uint8Array, combine?: Combine): Promise<unknown>;
  /** Gives `onFrame` the frames of what `peer` sends, in any order. */
  receiveFrames(peer: number, byteLength: number, onFrame: OnFrame): Promise<unknown>;
}

interface MeshOptions extends WaitOptions {
  /** The word for a rank in errors. */
  readonly role: string;
  /** If set, a rank that answers nothing for this long is lost, in a call or not. */
  readonly leaseSeconds?: number;
}

interface MeshCall {
  /** The streams that it uses: "direct", or the queue of a collective. */
  readonly channel: string;
  /** The call in words, such as "allReduce(8 f32, sum, ring)". It and `sequence` must be the same on both sides. */
  readonly signature: string;
  readonly sequence: number;
  /** The peer of each transfer that is under way. */
  readonly awaited: number[];
}

export class PeerMesh {
  readonly size: number;
  readonly #detector: FailureDetector;
  /** The number of threads that every rank has. */
  readonly #threads: number;
  readonly #dialled = new Map<string, FrameStream>();
  /** The queues of calls, and of each stream's transfers. */
  readonly #queues = new Map<string, SerialQueue>();
  readonly #counts = new Map<string, number>();
  #closing?: Promise<void>;

  /** Waits `joinSeconds` for the other ranks, by default the timeout, unless `failure` is set first. */
  static async join(
    id: UniqueId,
    rank: number,
    size: number,
    options: MeshOptions & { threads: number; joinSeconds?: number; failure?: FailureSignal },
  ): Promise<PeerMesh> {
    const { threads, leaseSeconds, timeoutSeconds, joinSeconds = timeoutSeconds } = options;
    const host = isLoopback(id.address) ? id.address.host : undefined;
    // A rank may begin to connect and then compute, for as long as the others would wait for it.
    const handshakeSeconds = Math.max(HANDSHAKE_SECONDS, timeoutSeconds);
    const listening = { host, credentials: id.address.credentials, handshakeSeconds, leaseSeconds };
    const endpoint = new Endpoint(listening, size > 1 ? threads : 0, id.token);
    try {
      await endpoint.listen();
      const own = { rank, size, ports: endpoint.ports, controlPort: endpoint.controlPort };
      const members = await registerRank(id, own, { ...options, timeoutSeconds: joinSeconds });
      return new PeerMesh(endpoint, id.token, rank, members, options);
    } catch (error) {
      endpoint.close();
      throw error;
    }
  }

  private constructor(
    private readonly endpoint: Endpoint,
    private readonly name: string,
    readonly rank: number,
    private readonly members: readonly RankAddress[],
    private readonly options: MeshOptions,
  ) {
    endpoint.retain();
    this.size = members.length;
    this.#threads = Math.min(...members.map(({ ports }) => ports.length - 1));
    this.#detector = new FailureDetector(options.role);
    for (const peer of range(this.size))
      if (peer !== rank) this.#detector.watch(peer, this.#dial(peer, "control", 0), this.#accept(peer, "control", 0));
  }

  /** Returns a mesh of some of these ranks, in this order. Each of them must ask for it, by the same new `name`. */
  subset(name: string, ranks: readonly number[]): PeerMesh {
    if (this.#closing) throw new Error("the communicator is closed");
    const members = ranks.map((rank) => this.members[rank]);
    return new PeerMesh(this.endpoint, `${this.name}/${name}`, ranks.indexOf(this.rank), members, this.options);
  }

  /**
   * Runs `algorithm` after the earlier collectives of its queue, and beside those of any other. Every rank checks its call
   * against that of the rank before it, so some rank sees any difference, even where no data would flow.
   */
  collective<T>(signature: string, algorithm: (peers: Peers) => Promise<T>, queueIndex = 0): Promise<T> {
    const channel = `collective ${queueIndex}`;
    const [next, previous] = [1, this.size - 1].map((step) => (this.rank + step) % this.size);
    const call = this.#number("collective", channel, signature);
    return this.#run(channel, call, signature, async () => {
      this.#detector.begun = Math.max(this.#detector.begun, call.sequence);
      this.#detector.check();
      const checks = this.size > 1 ? [this.#send(next, call), this.#receive(previous, call)] : [];
      return (await Promise.all([algorithm(this.#peers(call)), ...checks]))[0] as T;
    });
  }

  /** Runs one side of a transfer with `peer`, after the earlier ones in that direction. */
  direct(
    side: "send" | "recv",
    peer: number,
    signature: string,
    work: (peers: Peers) => Promise<unknown>,
  ): Promise<unknown> {
    const queue = `${side} ${peer}`;
    const call = this.#number(queue, "direct", signature);
    return this.#run(queue, call, `${side}(${signature})`, () =>
      Promise.all([side === "send" ? this.#send(peer, call) : this.#receive(peer, call), work(this.#peers(call))]),
    );
  }

  /** Settles as `work` does, unless the communicator fails first. */
  guard<T>(work: Promise<T>): Promise<T> {
    return this.#detector.failure.guard(work);
  }

  /** Fails the communicator on every rank, and closes it. */
  abort(reason: string, lost: readonly number[] = []): Promise<void> {
    this.#detector.fail(reason, lost);
    return this.close();
  }

  /** Waits for this rank's calls, and then for the other ranks to close. */
  close(): Promise<void> {
    return (this.#closing ??= this.#end());
  }

  async #end(): Promise<void> {
    await this.guard(Promise.all(Array.from(this.#queues.values(), ({ idle }) => idle))).catch(() => {});
    // This follows the last send, so a recv that reads it has none to pair with.
    for (const peer of this.#detector.failure.error ? [] : range(this.size))
      if (peer !== this.rank) void this.#dial(peer, "direct", 0).write({ isClosed: true });
    await this.#detector.end(this.options.timeoutSeconds);
    for (const { rawCall } of this.#dialled.values()) rawCall.cancel();
    this.endpoint.release(this.name);
  }

  /** Makes the next call of a `series`. */
  #number(series: string, channel: string, signature: string): MeshCall {
    const sequence = (this.#counts.get(series) ?? 0) + 1;
    this.#counts.set(series, sequence);
    return { channel, signature, sequence, awaited: [] };
  }

  /** Runs a call after the others in its queue. `title` names it in this rank's own errors. */
  async #run<T>(queue: string, call: MeshCall, title: string, work: () => Promise<T>): Promise<T> {
    const { role, timeoutSeconds } = this.options;
    const detector = this.#detector;
    if (this.#closing) throw detector.failure.error ?? new Error("the communicator is closed");
    return this.#enqueue(queue, async () => {
      if (detector.failure.error) throw detector.failure.error;
      try {
        const done = this.guard(work()).then((result) => ({ result }));
        if (!(await withTimeout(done, timeoutSeconds * 1000))) {
          const awaited = formatRanks(call.awaited, role) || "its device";
          const message = `${role} ${this.rank} gave up on ${title} after ${timeoutSeconds} s of waiting for ${awaited}`;
          void detector.failOnTimeout(message, call.channel !== "direct");
        }
        return (await done).result;
      } catch (error) {
        throw detector.fail(`${role} ${this.rank} failed in ${title}: ${(error as Error).message}`);
      }
    });
  }

  #peers(call: MeshCall): Peers {
    const receiveFrames: Peers["receiveFrames"] = (peer, byteLength, onFrame) =>
      this.#stripe(byteLength, (lane, offsets) => this.#receive(peer, call, lane, offsets, byteLength, onFrame));
    return {
      rank: this.rank,
      size: this.size,
      send: (peer, bytes) =>
        this.#stripe(bytes.length, (lane, offsets) => this.#send(peer, call, lane, offsets, bytes)),
      receive: (peer, into, combine = (part, frame) => void copyInto(part, frame)) =>
        receiveFrames(peer, into.length, (frame, at) => combine(into.subarray(at, at + frame.length), frame)),
      receiveFrames,
    };
  }

  /** Cuts a transfer into frames, and gives each lane the byte offsets of its own. */
  #stripe(byteLength: number, transfer: (lane: number, offsets: number[]) => Promise<void>): Promise<unknown> {
    const frameBytes = this.#frameBytes(byteLength);
    const offsets = range(ceilDiv(byteLength, frameBytes)).map((i) => i * frameBytes);
    const lanes = this.#isThreaded(byteLength) ? range(this.#threads).map((i) => i + 1) : [0];
    const shareOf = (i: number): number[] => offsets.filter((_, frame) => frame % lanes.length === i);
    return Promise.all(lanes.slice(0, offsets.length).map((lane, i) => transfer(lane, shareOf(i))));
  }

  #isThreaded(byteLength: number): boolean {
    return this.#threads > 0 && byteLength >= Math.max(2 * MIN_FRAME_BYTES, THREADED_BYTES / (this.size - 1));
  }

  #frameBytes(byteLength: number): number {
    if (!this.#isThreaded(byteLength)) return FRAME_BYTES;
    return Math.min(FRAME_BYTES, roundUp(ceilDiv(byteLength, this.#threads), MIN_FRAME_BYTES));
  }

  /** By default this sends one empty frame, by which the peer can check the call. */
  #send(peer: number, call: MeshCall, lane = 0, offsets = [0], bytes?: Uint8Array): Promise<void> {
    const { channel, signature, sequence } = call;
    const stream = this.#dial(peer, channel, lane);
    return this.#transfer("to", peer, call, lane, async () => {
      for (const at of offsets)
        await stream.write({
          call: signature,
          sequence,
          values: bytes?.subarray(at, at + this.#frameBytes(bytes.length)),
        });
      await stream.rawCall.flush?.();
    });
  }

  /** By default this receives one empty frame, and so only checks the call. */
  #receive(peer: number, call: MeshCall, lane = 0, offsets = [0], byteLength = 0, onFrame?: OnFrame): Promise<void> {
    const accepted = this.#accept(peer, call.channel, lane);
    return this.#transfer("from", peer, call, lane, async () => {
      const stream = await accepted;
      for (const at of offsets) {
        const frame = await this.#readFrame(
          stream,
          peer,
          call,
          Math.min(this.#frameBytes(byteLength), byteLength - at),
        );
        await onFrame?.(frame, at, stream.offload);
      }
    });
  }

  #transfer(way: "to" | "from", peer: number, call: MeshCall, lane: number, work: () => Promise<void>): Promise<void> {
    call.awaited.push(peer);
    const done = (): unknown => call.awaited.splice(call.awaited.indexOf(peer), 1);
    return this.#enqueue(`${way} ${peer} ${call.channel} ${lane}`, () => work().finally(done));
  }

  async #readFrame(stream: FrameStream, peer: number, call: MeshCall, length: number): Promise<Uint8Array> {
    const { channel, signature, sequence } = call;
    const frame = await stream.read().catch(() => undefined);
    // A stream also breaks when a live rank has failed. Its final status, or its death, soon shows which.
    if (!frame) await sleep(ANSWER_MS, undefined, { ref: false });
    const isMatch = frame?.call === signature && frame.sequence === sequence && frame.values.length === length;
    if (isMatch && !this.#detector.failure.error) return frame.values;
    const [sender, receiver] = [peer, this.rank].map((rank) => `${this.options.role} ${rank}`);
    if (!frame) throw this.#detector.fail(`the stream from ${sender} to ${receiver} broke`);
    const [sent, expected, noun] =
      channel === "direct" ? ["sent", "expected", "message"] : ["called", "called", "collective"];
    const found = frame.isClosed ? "closed the communicator" : `${sent} ${frame.call} as ${noun} ${frame.sequence}`;
    throw this.#detector.fail(`${sender} ${found}, but ${receiver} ${expected} ${signature} as ${noun} ${sequence}`);
  }

  #dial(peer: number, channel: string, lane: number): FrameStream {
    const key = `${peer} ${channel} ${lane}`;
    const route = { communicator: this.name, sender: this.rank, channel };
    if (!this.#dialled.has(key)) this.#dialled.set(key, this.endpoint.dial(this.members[peer], route, lane));
    return this.#dialled.get(key)!;
  }

  #accept(sender: number, channel: string, lane: number): Promise<FrameStream> {
    return this.endpoint.accept({ communicator: this.name, sender, channel }, lane);
  }

  #enqueue<T>(queue: string, work: () => Promise<T>): Promise<T> {
    if (!this.#queues.has(queue)) this.#queues.set(queue, new SerialQueue());
    return this.#queues.get(queue)!.run(work);
  }
}
