// A process that the launcher has started, as the launcher sees it.

import { type ChildProcess, fork } from "node:child_process";
import { randomBytes } from "node:crypto";
import { UsageError } from "../../files/index.js";
import type { ProcessInfo, RunEvent } from "../../job/index.js";
import { type Address, PeerLostError } from "../../rpc/index.js";
import { Deferred, withTimeout } from "../../util/index.js";
import type { ChildMessage, Command } from "./messages.js";

const STDERR_TAIL = 2000;

/** Missed heartbeats are counted rather than timed, so that a launcher which has itself been paused loses no child. */
const HEARTBEATS_IN_LEASE = 5;
/** A busy machine may take this many leases to start a process. */
const STARTING_LEASES = 3;

/** The kinds of failure, the likeliest root cause first. A death or a freeze is silent, and causes what the others report. */
export const FAILURE_KINDS = ["death", "freeze", "usage", "loss", "other"] as const;

export interface ChildFailure {
  readonly kind: (typeof FAILURE_KINDS)[number];
  readonly error: Error;
}

function createFailure(kind: ChildFailure["kind"], message: string): ChildFailure {
  return { kind, error: new (kind === "usage" ? UsageError : kind === "other" ? Error : PeerLostError)(message) };
}

/** Any free port on loopback, with a new token, since other users of the machine can reach that port. */
export function createLoopbackAddress(): Address {
  return { host: "127.0.0.1", port: 0, credentials: { token: randomBytes(32).toString("hex") } };
}

export class Child {
  readonly info: ProcessInfo;
  /** Resolves when the process is gone, with what went wrong if anything did. */
  readonly ended: Promise<ChildFailure | undefined>;
  readonly #signalled = new Deferred<Error>();
  /** Resolves, with an error that says so, if the process is sent a signal to stop. */
  readonly signalled = this.#signalled.promise;
  /** Gets what a server reports of a generation that it has given up. It may come when a later one has begun. */
  onLoss?: (generation: number, failure: ChildFailure) => void;
  readonly #process: ChildProcess;
  readonly #listening = new Deferred<Address>();
  #failure?: ChildFailure;
  #heartbeatsLeft = STARTING_LEASES * HEARTBEATS_IN_LEASE;
  #hasEnded = false;

  /** The child inherits the open file `fd`. */
  constructor(
    role: ProcessInfo["role"],
    index: number,
    leaseSeconds: number,
    onEvent?: (event: RunEvent) => void,
    fd?: number,
  ) {
    const heartbeatMs = (1000 * leaseSeconds) / HEARTBEATS_IN_LEASE;
    // GPU drivers are chatty, so a child's own output is shown only if it crashes.
    const child = fork(new URL("./entry.js", import.meta.url), [role, String(heartbeatMs / 2)], {
      stdio: ["ignore", "pipe", "pipe", "ipc", ...(fd === undefined ? [] : [fd])],
    });
    const name = `${role} ${index} (pid ${child.pid})`;
    this.#process = child;
    this.info = { role, index, pid: child.pid! };
    let stderr = "";
    child.stderr!.setEncoding("utf8").on("data", (text: string) => (stderr = (stderr + text).slice(-STDERR_TAIL)));
    child.stdout!.on("data", () => (this.#heartbeatsLeft = HEARTBEATS_IN_LEASE));
    const monitor = setInterval(() => {
      if (this.#heartbeatsLeft-- === 0) this.#giveUp(createFailure("freeze", `${name} was lost: it has frozen`));
    }, heartbeatMs).unref();

    child.on("message", (message: ChildMessage) => {
      if (message.kind === "event") onEvent?.(message.event);
      if (message.kind === "listening") this.#listening.resolve(message.address);
      if (message.kind === "loss") this.onLoss?.(message.generation, createFailure("loss", message.message));
      if (message.kind === "signalled") this.#signalled.resolve(new Error(`${name} was sent ${message.signal}`));
      if (message.kind === "failed") this.#failure ??= createFailure(message.cause, message.message);
    });
    this.ended = new Promise<ChildFailure | undefined>((resolve) => {
      child.on("error", (error) =>
        resolve(createFailure("other", `${role} ${index} could not start: ${error.message}`)),
      );
      child.on("close", (code, signal) => {
        if (this.#failure || code === 0) return resolve(this.#failure);
        const output = signal === "SIGKILL" || signal === "SIGTERM" ? "" : stderr;
        resolve(createFailure("death", `${output}${name} died ${signal ? `of ${signal}` : `with exit code ${code}`}`));
      });
    }).finally(() => {
      clearInterval(monitor);
      this.#hasEnded = true;
    });
  }

  /** Whether it runs, has reported no failure, and has missed no heartbeat. */
  get isHealthy(): boolean {
    return !this.#hasEnded && !this.#failure && this.#heartbeatsLeft >= HEARTBEATS_IN_LEASE - 1;
  }

  /** A command to a child that is gone is dropped; `ended` reports that. */
  send(command: Command): void {
    this.#process.send(command, () => {});
  }

  /** Resolves once the server listens. One that does not in time is killed, and `ended` reports that. */
  serve(command: Command & { kind: "serve" }): Promise<Address> {
    this.send(command);
    const { timeoutSeconds } = command;
    const late = (): Error =>
      new Error(`gave up after ${timeoutSeconds} s of waiting for pserver ${this.info.index} to listen`);
    withTimeout(Promise.race([this.#listening.promise, this.ended]), timeoutSeconds * 1000, late).catch(
      (error: Error) => this.#giveUp({ kind: "other", error }),
    );
    return this.#listening.promise;
  }

  kill(): void {
    this.#process.kill("SIGKILL");
  }

  #giveUp(failure: ChildFailure): void {
    this.#failure ??= failure;
    this.kill();
  }
}
