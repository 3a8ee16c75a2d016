// Runs a whole cluster on this machine: it starts the servers and trainers, speaks for them, and outlives them all.

import { type ChildProcess, fork } from "node:child_process";
import { availableParallelism } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { host } from "../../collective/index.js";
import { range } from "../../compute/index.js";
import { UsageError } from "../../files/index.js";
import type { Address } from "../../rpc/index.js";
import type { ProcessInfo, RunEvent } from "../events.js";
import { serverCount } from "../job/cluster.js";
import type { Job } from "../job/schema.js";
import type { Placement } from "../placement.js";
import type { RunRequest } from "../preparation.js";
import type { Observer } from "../session.js";
import { isSplit } from "../split.js";
import type { Order, Reply } from "./messages.js";

/** Once the run is over, well or not, the children get this long to notice it and let go of the run's folder. */
const GRACE_MS = 1500;
const STDERR_TAIL = 2000;
/** The descriptor that follows a child's three streams and its channel. */
const INHERITED_FD = 4;

/** `isDeath` marks a process that ended without a word, which is the cause of whatever the others report. */
interface Casualty {
  readonly error: Error;
  readonly isDeath: boolean;
}

class Child {
  readonly info: ProcessInfo;
  /** Resolves when the process is gone, with what went wrong if anything did. */
  readonly ended: Promise<Casualty | undefined>;
  /** Resolves, with words for it, if the process is asked to end. */
  readonly signalled: Promise<string>;
  readonly #process: ChildProcess;
  readonly #listening: Promise<Address>;
  #failure?: Error;

  constructor(
    role: ProcessInfo["role"],
    index: number,
    onEvent: (event: RunEvent) => void,
    files: readonly number[] = [],
  ) {
    // GPU drivers are chatty, so a child's own output is shown only if it crashes.
    const child = fork(new URL("./child.js", import.meta.url), [role], {
      stdio: ["ignore", "ignore", "pipe", "ipc", ...files],
    });
    this.#process = child;
    this.info = { role, index, pid: child.pid! };
    let stderr = "";
    child.stderr!.setEncoding("utf8").on("data", (text: string) => (stderr = (stderr + text).slice(-STDERR_TAIL)));

    this.#listening = new Promise((resolve) => {
      child.on("message", (reply: Reply) => {
        if (reply.kind === "listening") resolve(reply.address);
        else if (reply.kind === "event") onEvent(reply.event);
        else if (reply.kind === "failed")
          this.#failure ??= reply.isUsage ? new UsageError(reply.message) : new Error(reply.message);
      });
    });
    this.signalled = new Promise((resolve) => {
      child.on("message", (reply: Reply) => {
        if (reply.kind === "signalled") resolve(`${role} ${index} (pid ${child.pid}) was sent ${reply.signal}`);
      });
    });
    this.ended = new Promise((resolve) => {
      child.on("error", (error) =>
        resolve({ error: new Error(`${role} ${index} could not start: ${error.message}`), isDeath: true }),
      );
      child.on("close", (code, signal) => {
        if (this.#failure || code === 0) return resolve(this.#failure && { error: this.#failure, isDeath: false });
        const death = `${role} ${index} (pid ${child.pid}) died ${signal ? `of ${signal}` : `with exit code ${code}`}`;
        const lastWords = signal === "SIGKILL" || signal === "SIGTERM" ? "" : stderr;
        resolve({ error: new Error(lastWords + death), isDeath: true });
      });
    });
  }

  /** An order to a child that is gone is dropped; `ended` tells of that. */
  order(order: Order): void {
    this.#process.send(order, () => {});
  }

  /** Resolves once the server listens. One that does not in time is killed, and `ended` tells of that. */
  serve(order: Order & { kind: "serve" }): Promise<Address> {
    this.order(order);
    const { role, index } = this.info;
    const deadline = setTimeout(() => {
      this.#failure ??= new Error(`gave up after ${order.timeoutSeconds} s of waiting for ${role} ${index} to listen`);
      this.kill();
    }, order.timeoutSeconds * 1000).unref();
    return this.#listening.finally(() => clearTimeout(deadline));
  }

  kill(): void {
    this.#process.kill("SIGKILL");
  }
}

/** `data` is what the launcher has read, which if the files are split is only trainer 0's. */
export async function launch(
  request: RunRequest,
  job: Job,
  placement: Placement,
  { report, signal }: Observer,
  data?: RunRequest["inherited"],
): Promise<void> {
  const relay = (event: RunEvent): void =>
    report(event.event === "start" ? { ...event, processes: children.map(({ info }) => info) } : event);
  const servers = range(serverCount(job.cluster)).map((index) => new Child("pserver", index, () => {}));
  const heir = (rank: number): boolean => data !== undefined && (rank === 0 || !isSplit(job));
  const trainers = range(job.cluster.trainers).map(
    (rank) => new Child("trainer", rank, rank === 0 ? relay : () => {}, heir(rank) ? [data!.fd] : []),
  );
  const children: Child[] = [...trainers, ...servers];

  // Trainers compute while servers wait, and the reverse, so each group shares all the cores.
  const threadsFor = (group: readonly Child[]): number =>
    request.threads ?? Math.max(1, Math.floor(availableParallelism() / group.length));
  const listening = servers.map((server) =>
    server.serve({
      kind: "serve",
      device: request.serverDevice ?? "cpu",
      threads: threadsFor(servers),
      timeoutSeconds: job.cluster.timeout,
    }),
  );
  const meeting = job.cluster.mode === "allReduce" ? await host({ host: "127.0.0.1", port: 0 }, Infinity) : undefined;
  const rendezvous = meeting && { address: meeting.address, token: meeting.token };
  void Promise.all(listening).then((addresses) => {
    for (const [rank, trainer] of trainers.entries()) {
      const inherited = heir(rank) ? { handover: data!.handover, fd: INHERITED_FD } : undefined;
      trainer.order({
        kind: "train",
        request: {
          ...request,
          ...placement.forRank(rank),
          threads: threadsFor(trainers),
          join: { servers: addresses, rank, rendezvous },
          inherited,
        },
      });
    }
  });
  const stop = (): void => trainers[0].order({ kind: "stop" });
  if (signal?.aborted) stop();
  signal?.addEventListener("abort", stop);
  let interference: string | undefined;
  void Promise.race(children.map((child) => child.signalled)).then((words) => ((interference = words), stop()));
  try {
    await supervise(children, trainers[0]);
    // A signal to one child alone also stops the run in order, but it is not what the user of this command asked for.
    if (interference && !signal?.aborted) throw new Error(interference);
  } finally {
    meeting?.close();
    signal?.removeEventListener("abort", stop);
  }
}

/** Resolves when all are gone and `chief` has finished. After a failure, it throws the cause rather than an echo of it. */
async function supervise(children: readonly Child[], chief: Child): Promise<void> {
  const casualties: Casualty[] = [];
  const firstCasualty = new Promise<void>((resolve) => {
    for (const { ended } of children) void ended.then((casualty) => casualty && (casualties.push(casualty), resolve()));
  });
  const allEnded = Promise.all(children.map((child) => child.ended));
  const over = Promise.race([firstCasualty, chief.ended]);
  await Promise.race([allEnded, over.then(() => sleep(GRACE_MS, undefined, { ref: false }))]);
  const cause =
    casualties.find(({ isDeath }) => isDeath) ??
    casualties.find(({ error }) => error instanceof UsageError) ??
    casualties.at(0);
  for (const child of children) child.kill();
  await allEnded;
  if (cause) throw cause.error;
}
