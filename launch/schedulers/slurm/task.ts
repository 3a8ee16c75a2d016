// The program of each Slurm task. It runs the trainer whose rank is SLURM_PROCID and its share of the servers, and starts
// again any of them that is killed. Arguments: OPTIONS -- TRAINER'S -- SERVER'S.

import { type ChildProcess, fork } from "node:child_process";
import { once } from "node:events";
import { hostname } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs } from "node:util";
import { isRunDone } from "../../../checkpoint/index.js";
import { RunEvents } from "../../../job/index.js";
import { PeerLostError } from "../../../rpc/index.js";
import { Supervisor } from "../../../trainer/index.js";
import { FileStore } from "./file-store.js";
import { reservePort } from "./ports.js";

const text = { type: "string", default: "" } as const;
const options = { scull: text, store: text, out: text, servers: text, restarts: text, timeout: text };
const { values, positionals } = parseArgs({
  options: { ...options, rendezvous: { type: "boolean" } },
  allowPositionals: true,
});
const separator = positionals.indexOf("--");
const trainerArgs = positionals.slice(0, separator);
const serverArgs = positionals.slice(separator + 1);
const rank = Number(process.env.SLURM_PROCID);
const trainers = Number(process.env.SLURM_NTASKS);
const [servers, restarts, timeout] = [values.servers, values.restarts, values.timeout].map(Number);
const store = new FileStore(values.store);

/** A node's own name may stand for loopback there, so a listener takes every address. */
const ANY_ADDRESS = "0.0.0.0";
/** The exit status of a process that SIGTERM ended, by the shells' convention. */
const TERMINATED = 143;
/** The time that processes get to exit by themselves, once the job has finished. */
const LINGER_MS = 10_000;

/** A failure that a restart would not fix. */
class FatalExitError extends Error {
  constructor(
    message: string,
    readonly exitCode: number,
  ) {
    super(message);
  }
}

const log = (message: string): void => void process.stderr.write(`${message}\n`);
const numbered = (prefix: string, count: number): string[] => Array.from({ length: count }, (_, i) => `${prefix}-${i}`);

const children = new Set<ChildProcess>();
let isStopping = false;
// With proctrack/cgroup, Slurm signals only the task itself. Whichever task gets the signal first stops all the others.
process.on("SIGTERM", () => store.set("stopping", ""));
process.on("exit", () => children.forEach((child) => child.kill("SIGKILL")));

/** Resolves when the process has succeeded. */
function supervise(name: string, args: readonly string[]): Promise<void> {
  const supervisor: Supervisor = new Supervisor(new RunEvents(), {
    restarts,
    onRecovery: ({ message }) => log(`${message}; restart ${supervisor.recoveries + 1} of ${restarts}`),
  });
  return supervisor.run(async () => {
    if (isStopping) return new Promise(() => {});
    const child = fork(new URL("die-with-parent.js", import.meta.url), [values.scull, ...args]);
    children.add(child);
    log(`Started ${name} on ${hostname()} as process ${child.pid}`);
    const [code, signal] = (await once(child, "exit")) as [number | null, string | null];
    children.delete(child);
    // Slurm may have signalled the children too, and they may be quicker than the store.
    if (isStopping || store.has("stopping")) return new Promise(() => {});
    if (code === 0) return;
    const ending = `${name} ended with ${signal ?? `code ${code}`}`;
    throw code === 1 || code === 2 ? new FatalExitError(ending, code) : new PeerLostError(ending);
  });
}

/** Returns the address to listen at. */
async function advertise(name: string): Promise<string> {
  const port = await reservePort();
  store.set(name, `${hostname()}:${port}`);
  return `${ANY_ADDRESS}:${port}`;
}

async function serve(name: string): Promise<void> {
  return supervise(name, [...serverArgs, `--listen=${await advertise(name)}`]);
}

async function train(): Promise<void> {
  const place: string[] = [];
  if (values.rendezvous) {
    const address = rank === 0 ? await advertise("rendezvous") : (await store.get(["rendezvous"], timeout))[0];
    place.push(`--rendezvous=${address}`);
  }
  if (servers > 0) place.push(`--connect=${(await store.get(numbered("pserver", servers), timeout)).join(",")}`);
  if (place.length > 0) place.push(`--rank=${rank}`);
  await supervise(`trainer-${rank}`, [...trainerArgs, ...place]);
  // Whichever trainer leads records this last.
  if (await isRunDone(values.out)) store.set("finished", "");
}

/** srun kills all tasks when one ends badly, so none ends before the trainers have saved and the servers have followed. */
async function stopWhenAsked(): Promise<never> {
  await store.get(["stopping"], Infinity);
  isStopping = true;
  for (const child of children) child.kill("SIGTERM");
  await Promise.all(Array.from(children, (child) => once(child, "exit")));
  store.set(`stopped-${rank}`, "");
  await store.get(numbered("stopped", trainers), timeout);
  process.exit(TERMINATED);
}

try {
  const own = numbered("pserver", servers).filter((_, index) => Math.floor((index * trainers) / servers) === rank);
  // A process that was started again as the job finished would wait for others that have gone.
  const finished = store.get(["finished"], Infinity).then(() => sleep(LINGER_MS));
  await Promise.race([Promise.all([train(), ...own.map(serve)]), finished, stopWhenAsked()]);
  process.exit(0);
} catch (error) {
  log(`scull: ${(error as Error).message}`);
  const code = error instanceof FatalExitError ? error.exitCode : 1;
  // srun reports the tasks that it then kills, so the script reads the first cause here.
  store.set("failed", String(code));
  process.exit(code);
}
