// What Ctrl-C, SIGTERM and a closed terminal do to a command. Handlers are installed only once they
// are needed, since they cannot run while the event loop is busy.

import { constants } from "node:os";

const SIGNALS = ["SIGINT", "SIGTERM", "SIGHUP"] as const;
type Signal = (typeof SIGNALS)[number];

/** The exit code of a process that `signal` ended, by the shells' convention. */
export const signalExitCode = (signal: Signal): number => 128 + constants.signals[signal];

/** Under npm, one Ctrl-C arrives twice: from the terminal, and passed on. */
const DUPLICATE_MS = 500;

let stopGracefully: (() => void) | undefined;
let abortMessage: string;
let firstSignalMs: number | undefined;

function handle(signal: Signal): void {
  if (!stopGracefully) process.exit(signalExitCode(signal));
  if (firstSignalMs === undefined) {
    firstSignalMs = performance.now();
    return stopGracefully();
  }
  // Schedulers repeat SIGTERM, and send SIGKILL to force an exit.
  if (signal !== "SIGINT" || performance.now() - firstSignalMs < DUPLICATE_MS) return;
  console.error(`scull: ${abortMessage}`);
  process.exit(signalExitCode(signal));
}

/** From now on, a signal ends the process. */
export function exitOnSignals(): void {
  for (const signal of SIGNALS) process.off(signal, handle).on(signal, handle);
}

/** From now on, the first signal calls `stop`, and only a further Ctrl-C ends the process at once, with `message`. */
export function stopOnSignals(
  stop: () => void,
  message = "stopped without saving. --resume goes on from the last checkpoint",
): void {
  abortMessage = message;
  stopGracefully = stop;
  exitOnSignals();
}

/** Reports a stop that could not save. To a scheduler, code 1 would mean a job that is not to be started again. */
export function failWithoutEndingJob({ message }: Error): void {
  console.error(`scull: ${message}`);
  process.exitCode = signalExitCode("SIGTERM");
}
