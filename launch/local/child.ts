// A process that the launcher has started, as the launcher sees it.

import { type ChildProcess, fork } from "node:child_process";
import { UsageError } from "../../files/index.js";
import type { ProcessInfo, RunEvent } from "../../job/index.js";
import type { Address } from "../../rpc/index.js";
import type { Order, Reply } from "./messages.js";

const STDERR_TAIL = 2000;

/** They are counted rather than timed, so that a launcher which has itself been paused blames nobody. */
const PULSES_IN_LEASE = 5;
/** A busy machine may take this many leases to start a process. */
const STARTING_LEASES = 3;

export interface Casualty {
  readonly error: Error;
  /** A death or a freeze comes without a word, and is the cause of whatever the others report. */
  readonly fault: "death" | "freeze" | (Reply & { kind: "failed" })["fault"];
}

export class Child {
  readonly info: ProcessInfo;
  /** Resolves when the process is gone, with what went wrong if anything did. */
  readonly ended: Promise<Casualty | undefined>;
  /** Resolves, with words for it, if the process is asked to end. */
  readonly signalled: Promise<string>;
  readonly #process: ChildProcess;
  readonly #listening: Promise<Address>;
  #casualty?: Casualty;

  constructor(
    role: ProcessInfo["role"],
    index: number,
    leaseSeconds: number,
    onEvent: (event: RunEvent) => void = () => {},
    files: readonly number[] = [],
  ) {
    const pulseMs = (1000 * leaseSeconds) / PULSES_IN_LEASE;
    // GPU drivers are chatty, so a child's own output is shown only if it crashes.
    const child = fork(new URL("./entry.js", import.meta.url), [role, String(pulseMs / 2)], {
      stdio: ["ignore", "pipe", "pipe", "ipc", ...files],
    });
    const name = `${role} ${index} (pid ${child.pid})`;
    this.#process = child;
    this.info = { role, index, pid: child.pid! };
    let stderr = "";
    let pulsesLeft = STARTING_LEASES * PULSES_IN_LEASE;
    child.stderr!.setEncoding("utf8").on("data", (text: string) => (stderr = (stderr + text).slice(-STDERR_TAIL)));
    child.stdout!.on("data", () => (pulsesLeft = PULSES_IN_LEASE));
    const watch = setInterval(() => {
      if (pulsesLeft-- === 0) this.#giveUp({ error: new Error(`${name} was lost: it has frozen`), fault: "freeze" });
    }, pulseMs).unref();

    const next = <Kind extends Reply["kind"]>(kind: Kind): Promise<Reply & { kind: Kind }> =>
      new Promise((resolve) =>
        child.on("message", (reply: Reply & { kind: Kind }) => reply.kind === kind && resolve(reply)),
      );
    this.#listening = next("listening").then(({ address }) => address);
    this.signalled = next("signalled").then(({ signal }) => `${name} was sent ${signal}`);
    child.on("message", (reply: Reply) => {
      if (reply.kind === "event") onEvent(reply.event);
      if (reply.kind !== "failed") return;
      this.#casualty ??= {
        error: new (reply.fault === "usage" ? UsageError : Error)(reply.message),
        fault: reply.fault,
      };
    });
    this.ended = new Promise<Casualty | undefined>((resolve) => {
      child.on("error", (error) =>
        resolve({ error: new Error(`${role} ${index} could not start: ${error.message}`), fault: "other" }),
      );
      child.on("close", (code, signal) => {
        if (this.#casualty || code === 0) return resolve(this.#casualty);
        const lastWords = signal === "SIGKILL" || signal === "SIGTERM" ? "" : stderr;
        const death = `${name} died ${signal ? `of ${signal}` : `with exit code ${code}`}`;
        resolve({ error: new Error(lastWords + death), fault: "death" });
      });
    }).finally(() => clearInterval(watch));
  }

  /** An order to a child that is gone is dropped; `ended` tells of that. */
  order(order: Order): void {
    this.#process.send(order, () => {});
  }

  /** Resolves once the server listens. One that does not in time is killed, and `ended` tells of that. */
  serve(order: Order & { kind: "serve" }): Promise<Address> {
    this.order(order);
    const { role, index } = this.info;
    const error = new Error(`gave up after ${order.timeoutSeconds} s of waiting for ${role} ${index} to listen`);
    const deadline = setTimeout(() => this.#giveUp({ error, fault: "other" }), order.timeoutSeconds * 1000).unref();
    return this.#listening.finally(() => clearTimeout(deadline));
  }

  kill(): void {
    this.#process.kill("SIGKILL");
  }

  #giveUp(casualty: Casualty): void {
    this.#casualty ??= casualty;
    this.kill();
  }
}
