// `data.follow`: the rows that a stream's encoding is learned from, and the stream itself.

import { setTimeout as sleep } from "node:timers/promises";
import { UsageError } from "../../files/index.js";
import type { Constraint } from "../../gradientmachine/index.js";
import type { Reader } from "../formats/reader.js";
import type { FileOptions } from "../formats/index.js";
import { nameOf, resolveFiles } from "../io/paths.js";
import { limits } from "../limits.js";
import { FileStream } from "./files.js";
import { findEndlessSource, MarkedRows, ReaderStream } from "./reader.js";
import type { Stream, StreamContext, StreamState } from "./segment.js";
import { FileWatcher } from "./watcher.js";

const POLL_MS = 100;

/** A stream's scaling is fixed at its start, so nothing else keeps a later value from overflowing, which would end the run. */
const outlierConstraints = ({ encoding }: StreamContext): Constraint[] =>
  Object.entries(encoding).flatMap(([input, one]) =>
    one.type === "dense" && one.deviation
      ? { input, atLeast: -limits.streamDeviations, atMost: limits.streamDeviations, why: "once standardized" }
      : [],
  );

/** `isWithinLast` says that the run resumes partway through the last segment of `state`, which then comes first. */
export async function openStream(given: StreamContext, state: StreamState, isWithinLast: boolean): Promise<Stream> {
  const context = { ...given, constraints: [...given.constraints, ...outlierConstraints(given)] };
  const name = await findEndlessSource(context.spec.data);
  return name === undefined ? new FileStream(context, state, isWithinLast) : new ReaderStream(context, name, state);
}

/** What a stream has at its start, and how to read that. No row is consumed. `files` is empty if it has nothing yet. */
export async function peekFirstRows(
  data: FileOptions,
  mayBeEmpty: boolean,
): Promise<{ data: FileOptions; files: string[] }> {
  const name = await findEndlessSource(data);
  if (name !== undefined) {
    if (mayBeEmpty) return { data, files: [] };
    const rows = new MarkedRows((data as { reader: Reader }).reader, name, undefined);
    const first = await rows.take(1000 * limits.readerSeconds).finally(() => rows.close());
    if (!first) throw nothingYet(name);
    return { data: { ...data, reader: () => first.rows } as FileOptions, files: [name] };
  }
  const watcher = new FileWatcher(data);
  const found = await watcher.list();
  // The files that are there now are waited for, so that an encoding does not depend on how soon the run was started.
  const paths = new Set(found.flatMap(({ path, bytes }) => (bytes > 0 ? path : [])));
  for (const endMs = performance.now() + watcher.graceMs + 2 * POLL_MS; ; await sleep(POLL_MS)) {
    const files = await watcher.settled((await watcher.list()).filter(({ path }) => paths.has(path)));
    if (files.length < paths.size && performance.now() < endMs) continue;
    if (files.length === 0 && !mayBeEmpty) throw nothingYet(nameOf(resolveFiles(data.dir, data.train)));
    return { data, files: files.map(({ path }) => path) };
  }
}

const nothingYet = (source: string): UsageError =>
  new UsageError(
    `${source}: data.follow learns its encoding from the rows that are complete at the start, and there are none; wait for some, or give --init a run`,
  );
