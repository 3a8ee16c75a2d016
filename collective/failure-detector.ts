// How the ranks of a communicator learn of one another's end. Each hears from every other directly, so a death, a
// failure or a close reaches all at once, and not only neighbours.

import type { SentFrame } from "../proto/index.js";
import { errorFrom, isPreconditionError, isUnauthenticated } from "../rpc/index.js";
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

interface Other {
  readonly rank: number;
  /** Brings its news. */
  readonly dialled: FrameStream;
  /** Resolves when it has closed, failed or died. */
  readonly ended: Deferred<void>;
  /** Resolves when it has this rank's last news, or never will. */
  readonly informed: Deferred<void>;
  /** The collectives that it has begun. */
  answer: Deferred<number>;
}

export class FailureDetector {
  readonly failure = new FailureSignal();
  /** The collectives that this rank has begun. */
  begun = 0;
  readonly #others: readonly Other[];
  readonly #lastNews = new Deferred<SentFrame>();
  /** The rank that has closed after the fewest collectives. */
  #closed?: { rank: number; after: number };

  /** `role` is the word for a rank. */
  constructor(
    streams: readonly { rank: number; dialled: FrameStream; answered: Promise<FrameStream> }[],
    private readonly role: string,
  ) {
    this.#others = streams.map(({ rank, dialled, answered }) => {
      const other: Other = {
        rank,
        dialled,
        ended: new Deferred(),
        informed: new Deferred(),
        answer: new Deferred(),
      };
      void this.#listen(other).finally(() => other.ended.resolve());
      void this.#inform(answered).finally(() => other.informed.resolve());
      return other;
    });
  }

  /** Returns the failure that stands. */
  fail(message: string, lost: readonly number[] = []): Error {
    const error = this.failure.set(new CollectiveError(message, lost)) as CollectiveError;
    this.#lastNews.resolve({ failure: error.message, lost: [...error.lost] });
    return error;
  }

  /** Fails if a rank has closed without making a collective that this one has begun. */
  check(): void {
    const { rank, after = Infinity } = this.#closed ?? {};
    if (after < this.begun)
      this.fail(`${this.role} ${rank} closed the communicator, while others made collective ${after + 1}`);
  }

  /** Asks the others why a call is late, and fails with what it learns. */
  async giveUp(message: string, isCollective: boolean): Promise<void> {
    const answers = new Map<number, number>();
    const asked = this.#others.map(async (other) => {
      other.answer = new Deferred();
      void other.dialled.write({});
      answers.set(other.rank, (await Promise.race([other.answer.promise, other.ended.promise])) ?? this.begun);
    });
    await withTimeout(Promise.all(asked), ANSWER_MS);
    const lost = this.#others.map(({ rank }) => rank).filter((rank) => !answers.has(rank));
    const behind = [...answers.keys()].filter((rank) => isCollective && answers.get(rank)! < this.begun);
    if (lost.length > 0) message += `; no answer came from ${formatRanks(lost, this.role)}`;
    if (behind.length > 0) message += `; it has not been called by ${formatRanks(behind, this.role)}`;
    this.fail(message, lost);
  }

  /** Resolves when all the others know that this rank has ended and, unless the communicator has failed, have too. */
  async end(seconds: number): Promise<void> {
    this.#lastNews.resolve({ isClosed: true, sequence: this.begun });
    const ended = this.failure.guard(Promise.all(this.#others.map((other) => other.ended.promise)));
    await withTimeout(
      ended.catch(() => {}),
      seconds * 1000,
    );
    await withTimeout(Promise.all(this.#others.map((other) => other.informed.promise)), ANSWER_MS);
    for (const { dialled } of this.#others) dialled.exchange.cancel();
  }

  async #listen(other: Other): Promise<void> {
    const { rank, dialled } = other;
    let breach: unknown;
    for (let news; (news = await dialled.read().catch((error: unknown) => void (breach = error)));) {
      if (!news.failure && !news.isClosed) {
        other.answer.resolve(news.sequence);
        continue;
      }
      dialled.exchange.end();
      if (news.failure) return void this.fail(news.failure, news.lost);
      if (news.sequence < (this.#closed?.after ?? Infinity)) this.#closed = { rank, after: news.sequence };
      return this.check();
    }
    other.informed.resolve();
    // A rank that refuses is alive, but has given this communicator up before this one came to it.
    if (isPreconditionError(breach)) this.fail(`${this.role} ${rank} has left the communicator`);
    else if (isUnauthenticated(breach)) this.fail(errorFrom(`${this.role} ${rank}`, breach).message);
    else this.fail(`${this.role} ${rank} was lost`, [rank]);
  }

  async #inform(answered: Promise<FrameStream>): Promise<void> {
    const stream = await answered;
    void this.#lastNews.promise.then((news) => stream.write(news));
    while (await stream.read().catch(() => undefined)) void stream.write({ sequence: this.begun });
  }
}
