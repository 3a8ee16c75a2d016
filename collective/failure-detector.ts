// Detects the end of other ranks. Each pair of ranks has control streams, so a death, a failure or a close reaches all
// at once, and not only neighbours.

import type { SentFrame } from "../proto/index.js";
import { Code, errorFrom, type Status } from "../rpc/index.js";
import { Deferred, FailureSignal, formatRanks, withTimeout } from "../util/index.js";
import type { FrameStream } from "./endpoint.js";

/** The communicator has failed, on every rank. It can only be shrunk or closed. */
export class CollectiveError extends Error {
  override readonly name = "CollectiveError";

  /** `lost` are the ranks that have died, or did not answer at a deadline. */
  constructor(
    message: string,
    readonly lost: readonly number[] = [],
  ) {
    super(message);
  }
}

/** How long a rank that is alive may take to answer. */
export const ANSWER_MS = 1000;

interface PeerState {
  readonly rank: number;
  /** The stream that brings the peer's progress and final status. */
  readonly dialled: FrameStream;
  /** Resolves when the peer has closed, failed or died. */
  readonly ended: Deferred<void>;
  /** Resolves when the peer has this rank's final status, or never will. */
  readonly informed: Deferred<void>;
  /** The peer's next report of how many collectives it has begun. */
  progress?: Deferred<number>;
}

export class FailureDetector {
  readonly failure = new FailureSignal();
  /** The collectives that this rank has begun. */
  begun = 0;
  readonly #peers: PeerState[] = [];
  readonly #finalStatus = new Deferred<SentFrame>();
  /** The rank that has closed after the fewest collectives. */
  #closed?: { rank: number; after: number };

  constructor(private readonly role: string) {}

  watch(rank: number, dialled: FrameStream, accepted: Promise<FrameStream>): void {
    const peer: PeerState = { rank, dialled, ended: new Deferred(), informed: new Deferred() };
    this.#peers.push(peer);
    void this.#readStatus(peer).finally(() => peer.ended.resolve());
    void this.#reportStatus(accepted).finally(() => peer.informed.resolve());
  }

  /** Returns the first failure, which may be an earlier one. */
  fail(message: string, lost: readonly number[] = []): Error {
    const error = this.failure.set(new CollectiveError(message, lost)) as CollectiveError;
    this.#finalStatus.resolve({ failure: error.message, lost: [...error.lost] });
    return error;
  }

  /** Fails if a rank has closed without making a collective that this one has begun. */
  check(): void {
    const { rank, after = Infinity } = this.#closed ?? {};
    if (after < this.begun)
      this.fail(`${this.role} ${rank} closed the communicator, while others made collective ${after + 1}`);
  }

  /** Asks the peers for their progress, and fails with a message that names those that are silent or behind. */
  async failOnTimeout(message: string, isCollective: boolean): Promise<void> {
    const answers = new Map<number, number>();
    const asked = this.#peers.map(async (peer) => {
      peer.progress = new Deferred();
      void peer.dialled.write({});
      answers.set(peer.rank, (await Promise.race([peer.progress.promise, peer.ended.promise])) ?? this.begun);
    });
    await withTimeout(Promise.all(asked), ANSWER_MS);
    const lost = this.#peers.map(({ rank }) => rank).filter((rank) => !answers.has(rank));
    const behind = [...answers.keys()].filter((rank) => isCollective && answers.get(rank)! < this.begun);
    if (lost.length > 0) message += `; no answer came from ${formatRanks(lost, this.role)}`;
    if (behind.length > 0) message += `; it has not been called by ${formatRanks(behind, this.role)}`;
    this.fail(message, lost);
  }

  /** Resolves when all the others know that this rank has ended and, unless the communicator has failed, have too. */
  async end(seconds: number): Promise<void> {
    this.#finalStatus.resolve({ isClosed: true, sequence: this.begun });
    const ended = this.failure.guard(Promise.all(this.#peers.map((peer) => peer.ended.promise)));
    await withTimeout(ended, seconds * 1000).catch(() => {});
    await withTimeout(Promise.all(this.#peers.map((peer) => peer.informed.promise)), ANSWER_MS);
  }

  async #readStatus(peer: PeerState): Promise<void> {
    const { rank, dialled } = peer;
    let status: Status | undefined;
    for (let frame; (frame = await dialled.read().catch((error: Status) => void (status = error)));) {
      if (!frame.failure && !frame.isClosed) {
        peer.progress?.resolve(frame.sequence);
        continue;
      }
      dialled.rawCall.end();
      if (frame.failure) return void this.fail(frame.failure, frame.lost);
      if (frame.sequence < (this.#closed?.after ?? Infinity)) this.#closed = { rank, after: frame.sequence };
      return this.check();
    }
    peer.informed.resolve();
    // A rank that refuses is alive, but closed this communicator before this rank had joined it.
    if (status?.code === Code.FAILED_PRECONDITION) this.fail(`${this.role} ${rank} has left the communicator`);
    else if (status?.code === Code.UNAUTHENTICATED) this.fail(errorFrom(`${this.role} ${rank}`, status).message);
    else this.fail(`${this.role} ${rank} was lost`, [rank]);
  }

  async #reportStatus(accepted: Promise<FrameStream>): Promise<void> {
    const stream = await accepted;
    void this.#finalStatus.promise.then((frame) => stream.write(frame));
    while (await stream.read().catch(() => undefined)) void stream.write({ sequence: this.begun });
  }
}
