// The worker of a ThreadTransport.

import { parentPort, workerData } from "node:worker_threads";
import { notify, serveCalls } from "../util/index.js";
import type { Http2Call } from "./raw-call.js";
import { type Accepted, type Command, HEARTBEAT_MS, type WorkerSetup } from "./thread-transport.js";
import { Http2Transport } from "./transport.js";

const { heartbeats, busySeconds, leaseSeconds } = workerData as WorkerSetup;
const transport = new Http2Transport({ leaseSeconds });
/** The calls that have not been cancelled or, on the server's side, ended. `written` keeps a call's writes in order. */
const calls = new Map<number, { call: Http2Call; written?: Promise<void> }>();
let lastAccepted = 0;

/** Intervals are counted rather than timed, so that a pause of the whole process does not count. */
function watchMainThread(limitSeconds: number): void {
  let seen = 0;
  let missed = 0;
  setInterval(() => {
    const count = Atomics.load(heartbeats, 0);
    missed = count === seen ? missed + 1 : 0;
    seen = count;
    if ((missed - 1) * HEARTBEAT_MS > 1000 * limitSeconds) transport.close();
  }, HEARTBEAT_MS).unref();
}
if (busySeconds) watchMainThread(busySeconds);

serveCalls((command: Command): unknown => {
  if (command.kind === "keepAlive") return new Promise(() => {});
  if (command.kind === "waitForReady") return transport.waitForReady(command.address);
  if (command.kind === "listen") {
    return transport.listen(command.options, (path, call) => {
      calls.set(--lastAccepted, { call });
      notify({ id: lastAccepted, path } satisfies Accepted);
    });
  }
  if (command.kind === "close") {
    transport.close();
    // The thread exits once its sockets have flushed and closed.
    return parentPort!.close();
  }
  if (command.kind === "call") calls.set(command.id, { call: transport.call(command.address, command.path) });
  const entry = calls.get(command.id);
  if (!entry) return undefined;
  const { call, written = Promise.resolve() } = entry;
  if (command.kind === "read") return call.read(command.bytes);
  if (command.kind === "write") return (entry.written = written.then(() => call.write(command.parts)));
  if (command.kind === "end" && command.id < 0) calls.delete(command.id);
  if (command.kind === "end") return written.then(() => call.end(command.status));
  if (command.kind === "cancel" && calls.delete(command.id)) call.cancel(command.status);
  return undefined;
});
