// Notices when a model's process holds memory for long sequences that no longer come. WebAssembly's memory cannot
// shrink, and a device keeps its programs, so only a new process gives that memory back.

/** Less growth than either of these does not repay loading the model again. */
const MIN_GROWTH_BYTES = 2 ** 25;
const MIN_GROWTH_SHARE = 1 / 4;

export class MemoryMonitor {
  readonly #limitBytes: number;
  /** The longest sequence since the last check, and in the current call. */
  #longest = 0;
  #longestInCall = 0;
  #timer?: NodeJS.Timeout;

  /** The model must just have been loaded. */
  constructor(
    private readonly bytesInUse: () => number,
    private readonly releaseAfterMs: number,
    private readonly onExcess: () => void,
  ) {
    const loaded = bytesInUse();
    this.#limitBytes = loaded + Math.max(MIN_GROWTH_BYTES, MIN_GROWTH_SHARE * loaded);
  }

  /** Records the sequence length of a batch that is about to run. */
  record(length: number): void {
    this.#longestInCall = Math.max(this.#longestInCall, length);
    this.#longest = Math.max(this.#longest, length);
    if (this.#needsMemory) clearTimeout(this.#timer);
  }

  finishCall(): void {
    if (this.#needsMemory) this.#timer = setTimeout(() => this.#check(), this.releaseAfterMs);
    this.#longestInCall = 0;
  }

  #check(): void {
    this.#longest = 0;
    if (this.bytesInUse() > this.#limitBytes) this.onExcess();
  }

  /** Whether the current call is about as long as any has been. */
  get #needsMemory(): boolean {
    return this.#longestInCall > this.#longest / 2;
  }
}
