// The worker of a ThreadTransport.

import { parentPort, workerData } from "node:worker_threads";
import { notify, runVectorTask, serveCalls } from "../util/index.js";
import type { Http2Call } from "./http2/call.js";
import { type Accepted, type Command, HEARTBEAT_MS, type WorkerSetup } from "./thread-transport.js";
import { Http2Transport } from "./transport.js";

const { heartbeats, busySeconds, leaseSeconds } = workerData as WorkerSetup;
const transport = new Http2Transport({ leaseSeconds });
/** The calls that have not been cancelled or, on the server's side, ended. */
const calls = new Map<number, Http2Call>();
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
  if (command.kind === "offload") return runVectorTask(command.task);
  if (command.kind === "listen") {
    return transport.listen(command.options, (path, call) => {
      calls.set(--lastAccepted, call);
      notify({ id: lastAccepted, path } satisfies Accepted);
    });
  }
  if (command.kind === "close") {
    transport.close();
    // The thread exits once its sockets have flushed and closed.
    return parentPort!.close();
  }
  if (command.kind === "call") calls.set(command.id, transport.call(command.address, command.path));
  const call = calls.get(command.id);
  // The main thread asks for a message while it still uses the one before.
  if (command.kind === "read") return call?.read(1);
  if (command.kind === "write") return call?.write(command.parts);
  if (command.kind === "end") call?.end(command.status);
  if (command.kind === "cancel") call?.cancel();
  if (command.kind === "cancel" || (command.kind === "end" && command.id < 0)) calls.delete(command.id);
  return undefined;
});
