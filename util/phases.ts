// Accounts for a trainer's time. It only watches waits that happen anyway, so it never holds up the device.

/** Where waits overlap, the time goes to the last of them in this list. With no wait under way, it is the host's. */
const phaseNames = ["host", "wire", "device", "waiting", "checkpoint", "test"] as const;
export type Phase = (typeof phaseNames)[number];

/** Milliseconds in each phase. */
export type PhaseTimes = Readonly<Record<Phase, number>>;

export const timesOf = (ms: (phase: Phase, index: number) => number): PhaseTimes =>
  Object.fromEntries(phaseNames.map((phase, i) => [phase, ms(phase, i)])) as PhaseTimes;

export class Phases {
  /** Gets each unbroken span of one phase, as it ends. */
  onSpan?: (phase: Phase, startMs: number, ms: number) => void;
  readonly #waits: number[] = phaseNames.map((phase) => Number(phase === "host"));
  readonly #ms: number[] = phaseNames.map(() => 0);
  #current = 0;
  #isPaused = false;
  #since: number;

  constructor(private readonly now: () => number = () => performance.now()) {
    this.#since = now();
  }

  /** Returns the very promise that `work` does, so nothing happens in another order for being timed. */
  during<T>(phase: Phase, work: () => Promise<T>): Promise<T> {
    const index = phaseNames.indexOf(phase);
    this.#count(index, 1);
    const result = work();
    const end = (): void => this.#count(index, -1);
    result.then(end, end);
    return result;
  }

  /** Counts the time of `work` for no phase. */
  async outside<T>(work: () => Promise<T>): Promise<T> {
    this.#endSpan();
    this.#isPaused = true;
    try {
      return await work();
    } finally {
      this.#endSpan();
      this.#isPaused = false;
    }
  }

  /** All the time up to now. */
  read(): PhaseTimes {
    this.#endSpan();
    return timesOf((_, i) => this.#ms[i]);
  }

  since(earlier: PhaseTimes): PhaseTimes {
    const now = this.read();
    return timesOf((phase) => now[phase] - earlier[phase]);
  }

  #count(index: number, change: number): void {
    this.#waits[index] += change;
    const next = this.#waits.findLastIndex((waits) => waits > 0);
    if (next === this.#current) return;
    this.#endSpan();
    this.#current = next;
  }

  #endSpan(): void {
    const now = this.now();
    if (!this.#isPaused) this.#ms[this.#current] += now - this.#since;
    this.onSpan?.(phaseNames[this.#current], this.#since, now - this.#since);
    this.#since = now;
  }
}
