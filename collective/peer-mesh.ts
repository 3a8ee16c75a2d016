// The ranks of one communicator, and the ordered streams between them. A receiver reads a stream only when it needs its
// next frame, so nothing that comes early is buffered here, and flow control holds the sender back.

import { setTimeout as sleep } from "node:timers/promises";
import { ceilDiv, range } from "../compute/index.js";
import type { Route, Whereabouts } from "../proto/index.js";
import { isLoopback, OPENING_SECONDS } from "../rpc/index.js";
import { type FailureSignal, formatRanks, SerialQueue, type WaitOptions } from "../util/index.js";
import { Endpoint, type FrameStream } from "./endpoint.js";
import { ANSWER_MS, FailureDetector } from "./failure-detector.js";
import { type Id, meet } from "./rendezvous.js";

/** The bytes in a frame. */
export const FRAME_BYTES = 1 << 19;
/** A smaller transfer stays on this thread, since crossing to another would cost more than it saves. */
const THREADED_BYTES = 1 << 18;

/** What an algorithm sees of the other ranks. Transfers with one peer happen in the order of their calls. */
export interface Peers {
  readonly rank: number;
  readonly size: number;
  /** Resolves when `bytes` may be changed again. */
  send(peer: number, bytes: Uint8Array): Promise<unknown>;
  /** Gives `take` the parts of what `peer` sends, in any order, each beside its part of `into`. By default it copies. */
  receive(peer: number, into: Uint8Array, take?: (part: Uint8Array, sent: Uint8Array) => void): Promise<unknown>;
}

export interface CliqueOptions extends WaitOptions {
  /** The word for a rank in errors. */
  readonly role: string;
  /** If set, a rank that answers nothing for this long is lost, in a call or not. */
  readonly leaseSeconds?: number;
}

/** A call is known by its words, such as "allReduce(8 f32, sum, ring)", and by its number. */
interface Call {
  readonly channel: "collective" | "direct";
  readonly call: string;
  readonly sequence: number;
  /** With an entry for each transfer that is under way. */
  readonly awaited: number[];
}

export class PeerMesh {
  readonly size: number;
  readonly #watch: FailureDetector;
  /** The threads that every rank has. */
  readonly #threads: number;
  readonly #dialled = new Map<string, FrameStream>();
  /** The queues: of calls, and of each stream's transfers. */
  readonly #turns = new Map<string, SerialQueue>();
  readonly #counts = new Map<string, number>();
  #ending?: Promise<void>;

  /** The ranks have `meetingSeconds` to meet, by default the timeout, unless `failure` is set first. */
  static async join(
    id: Id,
    rank: number,
    size: number,
    options: CliqueOptions & { threads: number; meetingSeconds?: number; failure?: FailureSignal },
  ): Promise<PeerMesh> {
    const host = isLoopback(id.address) ? id.address.host : undefined;
    // A rank may begin to connect and then compute, for as long as the others would wait for it.
    const openingSeconds = Math.max(OPENING_SECONDS, options.timeoutSeconds);
    const gate = { host, credentials: id.address.credentials, openingSeconds };
    const endpoint = await Endpoint.listen(gate, size > 1 ? options.threads : 0, id.token, options.leaseSeconds);
    try {
      const members = await meet(
        id,
        { rank, size, ports: endpoint.ports, controlPort: endpoint.controlPort },
        { ...options, timeoutSeconds: options.meetingSeconds ?? options.timeoutSeconds },
      );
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
    private readonly members: readonly Whereabouts[],
    private readonly options: CliqueOptions,
  ) {
    endpoint.retain();
    this.size = members.length;
    this.#threads = Math.min(...members.map(({ ports }) => ports.length - 1));
    const others = range(this.size).filter((peer) => peer !== rank);
    const streams = others.map((peer) => ({
      rank: peer,
      dialled: endpoint.dial(members[peer], this.#route(rank, "control"), 0),
      answered: endpoint.answer(this.#route(peer, "control"), 0),
    }));
    this.#watch = new FailureDetector(streams, options.role);
  }

  /** A clique of some of these ranks, in this order. Each of them must ask for it, by the same new `name`. */
  subset(name: string, ranks: readonly number[]): PeerMesh {
    if (this.#ending) throw new Error("the communicator is closed");
    const members = ranks.map((rank) => this.members[rank]);
    return new PeerMesh(this.endpoint, `${this.name}/${name}`, ranks.indexOf(this.rank), members, this.options);
  }

  /**
   * Runs `algorithm` after the earlier collectives. Every rank checks its call against that of the rank before it, so
   * some rank sees any difference, even where no data would flow.
   */
  collective<T>(call: string, algorithm: (peers: Peers) => Promise<T>): Promise<T> {
    const [next, previous] = [1, this.size - 1].map((step) => (this.rank + step) % this.size);
    return this.#perform("collective", { channel: "collective", call }, async (header) => {
      this.#watch.begun = header.sequence;
      this.#watch.check();
      const checks = this.size > 1 ? [this.#announce(next, header), this.#expect(previous, header)] : [];
      return (await Promise.all([algorithm(this.#peers(header)), ...checks]))[0] as T;
    });
  }

  /** Runs one side of a transfer with `peer`, after the earlier ones in that direction. */
  direct(
    side: "send" | "recv",
    peer: number,
    call: string,
    work: (peers: Peers) => Promise<unknown>,
  ): Promise<unknown> {
    return this.#perform(`${side} ${peer}`, { channel: "direct", call, title: `${side}(${call})` }, (header) =>
      Promise.all([
        side === "send" ? this.#announce(peer, header) : this.#expect(peer, header),
        work(this.#peers(header)),
      ]),
    );
  }

  /** As `work`, unless the communicator fails first. */
  guard<T>(work: Promise<T>): Promise<T> {
    return this.#watch.failure.guard(work);
  }

  /** Fails the communicator on every rank, and closes it. */
  abort(reason: string, lost: readonly number[] = []): Promise<void> {
    this.#watch.fail(reason, lost);
    return this.close();
  }

  /** Waits for this rank's calls, and then for the other ranks to close. */
  close(): Promise<void> {
    return (this.#ending ??= this.#end());
  }

  async #end(): Promise<void> {
    await this.guard(Promise.all(Array.from(this.#turns.values(), ({ idle }) => idle))).catch(() => {});
    // This follows the last send, so a recv that reads it has none to pair with.
    for (const peer of this.#watch.failure.error ? [] : range(this.size))
      if (peer !== this.rank) void this.#streamTo(peer, "direct", 0).write({ isClosed: true });
    await this.#watch.end(this.options.timeoutSeconds);
    for (const { exchange } of this.#dialled.values()) exchange.cancel();
    this.endpoint.release(this.name);
  }

  /** `title` names the call in this rank's own errors. */
  async #perform<T>(
    queue: string,
    { channel, call, title = call }: Pick<Call, "channel" | "call"> & { title?: string },
    work: (header: Call) => Promise<T>,
  ): Promise<T> {
    const { role, timeoutSeconds } = this.options;
    const watch = this.#watch;
    if (this.#ending) throw watch.failure.error ?? new Error("the communicator is closed");
    const sequence = (this.#counts.get(queue) ?? 0) + 1;
    this.#counts.set(queue, sequence);
    return this.#inTurn(queue, async () => {
      if (watch.failure.error) throw watch.failure.error;
      const header: Call = { channel, call, sequence, awaited: [] };
      const deadline = setTimeout(() => {
        const awaited = formatRanks(header.awaited, role) || "its device";
        const words = `${role} ${this.rank} gave up on ${title} after ${timeoutSeconds} s of waiting for ${awaited}`;
        void watch.giveUp(words, channel === "collective");
      }, timeoutSeconds * 1000);
      try {
        return await this.guard(work(header));
      } catch (error) {
        throw watch.fail(`${role} ${this.rank} failed in ${title}: ${(error as Error).message}`);
      } finally {
        clearTimeout(deadline);
      }
    });
  }

  #peers(header: Call): Peers {
    const { call, sequence } = header;
    return {
      rank: this.rank,
      size: this.size,
      send: (peer, bytes) =>
        this.#deal(bytes, (lane, frames) =>
          this.#sending(peer, header, lane, async (stream) => {
            for (const values of frames) await stream.write({ call, sequence, values });
          }),
        ),
      receive: (peer, into, take = (part, sent) => part.set(sent)) =>
        this.#deal(into, (lane, parts) =>
          this.#receiving(peer, header, lane, async (stream) => {
            for (const part of parts) take(part, await this.#read(stream, peer, header, part.length));
          }),
        ),
    };
  }

  /** Cuts `bytes` into frames, and gives each lane its own. */
  #deal(bytes: Uint8Array, carry: (lane: number, frames: Uint8Array[]) => Promise<unknown>): Promise<unknown> {
    const count = ceilDiv(bytes.length, FRAME_BYTES);
    const frames = range(count).map((i) => bytes.subarray(i * FRAME_BYTES, (i + 1) * FRAME_BYTES));
    const lanes = bytes.length < THREADED_BYTES || this.#threads === 0 ? [0] : range(this.#threads).map((i) => i + 1);
    const shareOf = (i: number): Uint8Array[] => frames.filter((_, frame) => frame % lanes.length === i);
    return Promise.all(lanes.slice(0, count).map((lane, i) => carry(lane, shareOf(i))));
  }

  #announce(peer: number, header: Call): Promise<unknown> {
    return this.#sending(peer, header, 0, (stream) => stream.write({ call: header.call, sequence: header.sequence }));
  }

  #expect(peer: number, header: Call): Promise<unknown> {
    return this.#receiving(peer, header, 0, (stream) => this.#read(stream, peer, header, 0));
  }

  #sending(peer: number, header: Call, lane: number, use: (stream: FrameStream) => Promise<unknown>): Promise<unknown> {
    const stream = this.#streamTo(peer, header.channel, lane);
    return this.#transfer(`to ${peer} ${header.channel} ${lane}`, peer, header, () => use(stream));
  }

  #streamTo(peer: number, channel: Call["channel"], lane: number): FrameStream {
    const key = `${peer} ${channel} ${lane}`;
    if (!this.#dialled.has(key))
      this.#dialled.set(key, this.endpoint.dial(this.members[peer], this.#route(this.rank, channel), lane));
    return this.#dialled.get(key)!;
  }

  #receiving(
    peer: number,
    header: Call,
    lane: number,
    use: (stream: FrameStream) => Promise<unknown>,
  ): Promise<unknown> {
    const stream = this.endpoint.answer(this.#route(peer, header.channel), lane);
    return this.#transfer(`from ${peer} ${header.channel} ${lane}`, peer, header, () => stream.then(use));
  }

  #transfer(key: string, peer: number, { awaited }: Call, work: () => Promise<unknown>): Promise<unknown> {
    awaited.push(peer);
    return this.#inTurn(key, () => work().finally(() => awaited.splice(awaited.indexOf(peer), 1)));
  }

  async #read(
    stream: FrameStream,
    peer: number,
    { channel, call, sequence }: Call,
    length: number,
  ): Promise<Uint8Array> {
    const { role } = this.options;
    const watch = this.#watch;
    const frame = await stream.read().catch(() => undefined);
    // A stream also breaks when a rank that is alive has failed. Its news, or its death, tells which.
    if (!frame) await sleep(ANSWER_MS, undefined, { ref: false });
    if (watch.failure.error || !frame)
      throw watch.fail(`the stream from ${role} ${peer} to ${role} ${this.rank} broke`);
    if (frame.call === call && frame.sequence === sequence && frame.values.length === length) return frame.values;
    const [theirs, ours] = channel === "direct" ? ["sent", "expected"] : ["called", "called"];
    const noun = channel === "direct" ? "message" : "collective";
    const deed = frame.isClosed ? "closed the communicator" : `${theirs} ${frame.call} as ${noun} ${frame.sequence}`;
    throw watch.fail(`${role} ${peer} ${deed}, but ${role} ${this.rank} ${ours} ${call} as ${noun} ${sequence}`);
  }

  #inTurn<T>(queue: string, work: () => Promise<T>): Promise<T> {
    if (!this.#turns.has(queue)) this.#turns.set(queue, new SerialQueue());
    return this.#turns.get(queue)!.run(work);
  }

  #route(sender: number, channel: string): Route {
    return { communicator: this.name, sender, channel };
  }
}
