// The stream of a reader function that has no end, such as a consumer of a message queue. It marks positions between its
// rows, and only those are saved, so it need not give the same rows in the same order twice.

import { setTimeout as sleep } from "node:timers/promises";
import { UsageError } from "../../files/index.js";
import { plural } from "../../util/index.js";
import { BadRows } from "../bad-rows.js";
import type { FileOptions } from "../formats/index.js";
import { type Reader, readRecords } from "../formats/reader.js";
import { sourceColumnOf } from "../formats/windows.js";
import { findMatches, resolveFiles } from "../io/paths.js";
import { savedJoins } from "../joins.js";
import { limits } from "../limits.js";
import { readSegment, type Segment, type Stream, type StreamContext, type StreamState } from "./segment.js";

/** A segment ends at the first mark after this many rows or, if the rows come slowly, after this long. */
const SEGMENT_ROWS = 2 ** 16;
const SEGMENT_MS = 1000;
const POLL_MS = 20;

/** The name that a job's reader is given, unless `data.train` is a pattern, whose files it then reads one by one. */
export async function findEndlessSource(data: FileOptions): Promise<string | undefined> {
  if (data.format !== "reader" || typeof data.train !== "string") return undefined;
  return (await findMatches(resolveFiles(data.dir, data.train)[0] as string)) ? undefined : data.train;
}

/** Runs a reader ahead of its consumer, by up to a segment. */
export class MarkedRows {
  readonly #rows: object[] = [];
  /** How many of those come before the last mark, and its position. */
  #marked?: { count: number; position: unknown };
  #isOver = false;
  #failure?: Error;
  readonly #closing = new AbortController();

  constructor(reader: Reader, name: string, position: unknown) {
    this.#run(reader, name, position)
      .catch((error: Error) => void (this.#failure = error))
      .finally(() => (this.#isOver = true));
  }

  /** The rows up to a mark. Undefined at the reader's end, once closed, or if it has marked none within `timeoutMs`. */
  async take(timeoutMs = Infinity): Promise<{ rows: object[]; position: unknown } | undefined> {
    const startMs = performance.now();
    for (let firstMs = Infinity; !this.#closing.signal.aborted; await sleep(POLL_MS)) {
      const marked = this.#marked;
      if (marked) firstMs = Math.min(firstMs, performance.now());
      if (marked && (this.#isOver || marked.count >= SEGMENT_ROWS || performance.now() - firstMs >= SEGMENT_MS)) {
        this.#marked = undefined;
        return { rows: this.#rows.splice(0, marked.count), position: marked.position };
      }
      if (this.#failure) throw this.#failure;
      if (this.#isOver || (!marked && performance.now() - startMs > timeoutMs)) break;
    }
    return undefined;
  }

  close(): void {
    this.#closing.abort();
  }

  async #run(reader: Reader, name: string, position: unknown): Promise<void> {
    const { signal } = this.#closing;
    const mark = (next: unknown): void => {
      const text = JSON.stringify(next) as string | undefined;
      if (text === undefined || text.length > limits.positionCharacters)
        throw new UsageError(
          `${name}: expected a position that is JSON of at most ${plural(limits.positionCharacters, "character")}`,
        );
      if (this.#rows.length > 0) this.#marked = { count: this.#rows.length, position: JSON.parse(text) };
    };
    const unmarked = (): number => this.#rows.length - (this.#marked?.count ?? 0);
    for await (const record of readRecords(name, () => reader(name, { position, mark, signal }))) {
      this.#rows.push(Object.fromEntries(record));
      if (unmarked() > limits.unmarkedRows)
        throw new UsageError(
          `${name}: data.reader has given ${plural(limits.unmarkedRows, "row")} without a call of mark(position)`,
        );
      // A reader that never waits must not keep the trainer from its steps and signals.
      if (this.#rows.length % 1024 === 0) await sleep(0);
      while ((this.#marked?.count ?? 0) >= SEGMENT_ROWS && !signal.aborted) await sleep(POLL_MS);
      if (signal.aborted) return;
    }
    if (unmarked() > 0)
      throw new UsageError(`${name}: data.reader has ended without a call of mark(position) after its last row`);
  }
}

export class ReaderStream implements Stream {
  readonly canReread = false;
  readonly #rows: MarkedRows;
  /** Null in each column that is read, since none of a few rows may have a rare one. */
  readonly #blank: object;

  constructor(
    private readonly context: StreamContext,
    private readonly name: string,
    public state: StreamState,
  ) {
    const { spec, encoding } = context;
    // A reader may well change its position in place.
    this.#rows = new MarkedRows((spec.data as { reader: Reader }).reader, name, structuredClone(state.position));
    const joined = savedJoins(encoding, Object.keys(encoding)).flatMap(({ columns }) =>
      columns.map((column) => column.name),
    );
    const columns = Object.values(encoding).flatMap(({ placement }) => placement?.columns.map(sourceColumnOf) ?? []);
    this.#blank = Object.fromEntries(
      columns.flatMap((column) => (typeof column === "string" && !joined.includes(column) ? [[column, null]] : [])),
    );
  }

  get faults(): number {
    return this.state.faults;
  }

  async next(): Promise<Segment | undefined> {
    const taken = await this.#rows.take();
    if (!taken) return undefined;
    const { context, name } = this;
    const { data } = context.spec;
    const reader = (): object[] => taken.rows.map((row) => ({ ...this.#blank, ...row }));
    const badRows = new BadRows(Math.max(0, data.maxBadRows - this.faults));
    const where = `${name} before ${JSON.stringify(taken.position).slice(0, 200)}`;
    const { rows, ids } = await readSegment(
      { ...context, spec: { ...context.spec, data: { ...data, reader } as FileOptions } },
      where,
      badRows,
    );
    const state = { files: [], position: taken.position, faults: this.faults + badRows.record.length };
    return { name, rows, ids, faults: badRows.record, commit: () => void (this.state = state) };
  }

  close(): void {
    this.#rows.close();
  }
}
