// Spreads shotgun's rows over worker threads. The cut into parts depends on the data alone, and so do the sums.

import { Worker } from "node:worker_threads";
import { ceilDiv, range } from "../../../compute/index.js";
import type { Plan } from "../plan.js";
import type { Examples, Part, Problem } from "../problem.js";
import { CpuPart } from "./part.js";

/** A part has up to this many entries, so that its rows' gradients stay in a core's cache... */
const PART_ENTRIES = 1 << 22;
/** ...or this many for each feature, for which it must send back sums. */
const ENTRIES_PER_FEATURE = 32;

export interface Request {
  readonly part: number;
  readonly call: "open" | keyof Part;
  readonly inputs: readonly unknown[];
}

export class Crew {
  readonly #hands: Hand[] = [];
  #parts = 0;

  constructor(private readonly threads: number) {}

  /** An exact round is one step after another, which no thread could share. */
  async take(slice: Examples, problem: Problem, plan: Plan): Promise<Part[]> {
    const entries = slice.entries.length / 2;
    const rows = slice.rowWeights.length;
    // A power of two, which most machines' cores divide.
    const count = 2 ** Math.ceil(Math.log2(entries / Math.max(PART_ENTRIES, ENTRIES_PER_FEATURE * problem.features)));
    if (plan.kind !== "shotgun" || count <= 1) return [new CpuPart(slice, problem, plan)];
    const parts = range(count).map(async (i) => {
      const part = this.#parts++;
      const hand = (this.#hands[part % this.threads] ??= new Hand());
      const own = copyOf(slice, ceilDiv(rows * i, count), ceilDiv(rows * (i + 1), count));
      const opened = hand.ask({ part, call: "open", inputs: [own, problem, plan] });
      hand.send([own.entries.buffer as ArrayBuffer]);
      await opened;
      const ask =
        (call: keyof Part) =>
        (...inputs: unknown[]) =>
          hand.ask({ part, call, inputs });
      // Nobody need wait for what gives nothing, so it goes with the next question, which also tells of its failure.
      const tell =
        (call: keyof Part) =>
        async (...inputs: unknown[]) =>
          void hand.ask({ part, call, inputs }).catch(() => {});
      const questions = (["measure", "slopes", "gram", "aim"] as const).map((call) => [call, ask(call)]);
      const orders = (["patch", "advance"] as const).map((call) => [call, tell(call)]);
      return Object.fromEntries([...questions, ...orders]) as Part;
    });
    return Promise.all(parts);
  }

  close(): void {
    for (const { worker } of this.#hands) void worker.terminate();
  }
}

function copyOf({ starts, entries, labels, rowWeights }: Examples, first: number, end: number): Examples {
  const width = labels.length / rowWeights.length;
  return {
    starts: starts.subarray(first, end + 1).map((start) => start - starts[first]),
    entries: entries.slice(2 * starts[first], 2 * starts[end]),
    labels: labels.slice(first * width, end * width),
    rowWeights: rowWeights.slice(first, end),
  };
}

/** A worker, which gets all the requests of one turn of the event loop at once. It keeps the process alive while it owes an answer. */
class Hand {
  readonly worker = new Worker(new URL("./worker.js", import.meta.url), { execArgv: [] });
  readonly #unsent: Request[] = [];
  readonly #waiting: { resolve(answer: unknown): void; reject(error: Error): void }[] = [];
  #failure?: Error;

  constructor() {
    this.worker.on("message", (answers: unknown[]) => {
      for (const answer of answers) this.#waiting.shift()!.resolve(answer);
      if (this.#waiting.length === 0) this.worker.unref();
    });
    this.worker.on("error", (error) => {
      this.#failure = new Error(`a thread of the solver failed: ${error.message}`);
      for (const waiter of this.#waiting.splice(0)) waiter.reject(this.#failure);
    });
  }

  ask(request: Request): Promise<unknown> {
    if (this.#failure) return Promise.reject(this.#failure);
    this.worker.ref();
    if (this.#unsent.push(request) === 1) setImmediate(() => this.send());
    return new Promise((resolve, reject) => this.#waiting.push({ resolve, reject }));
  }

  send(moved: ArrayBuffer[] = []): void {
    if (this.#unsent.length > 0) this.worker.postMessage(this.#unsent.splice(0), moved);
  }
}
