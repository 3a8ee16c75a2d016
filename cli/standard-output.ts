// Notices when standard output cannot be written, which `console.log` ignores.

import { fstatSync, writeFileSync } from "node:fs";
import { hasCode } from "../files/index.js";

/** Whether a write failed only because its reader, such as `head`, has closed the pipe. */
export const isReaderGone = (error: unknown): boolean => hasCode(error, "EPIPE", "ECONNRESET", "EOF");

/** A failed write interrupts nothing, so that it never costs a run its training. The process then exits with 1, not 0. */
export function watchStandardOutput(): void {
  let failure: Error | undefined;
  const notice = (error: Error | null): void => {
    if (error && !isReaderGone(error)) failure ??= error;
  };
  process.stdout.on("error", notice);
  process.stderr.on("error", () => {});
  if (fstatSync(process.stdout.fd).isFile()) process.stdout._write = writeWhole;
  process.on("exit", (code) => {
    // The event for the last write may not have come yet.
    notice(process.stdout.errored);
    if (!failure) return;
    console.error(`scull: standard output cannot be written: ${failure.message}`);
    if (code === 0) process.exitCode = 1;
  });
}

/** Node's own stream takes a short write, as on a disk that has just filled up, for a whole one. */
function writeWhole(chunk: Uint8Array, _encoding: string, done: (error?: Error) => void): void {
  try {
    writeFileSync(process.stdout.fd, chunk);
  } catch (error) {
    return done(error as Error);
  }
  done();
}

/** Resolves when all that was printed has been written, or has failed. */
export async function flushOutput(): Promise<void> {
  for (const stream of [process.stdout, process.stderr])
    if (stream.writableLength > 0) await new Promise((written) => stream.write("", written));
}
