// The worker of a ThreadCarrier.

import { parentPort, workerData } from "node:worker_threads";
import { Http2Carrier } from "./carrier.js";
import type { Http2Exchange } from "./exchange.js";
import { statusOf } from "./status.js";
import { type Command, type News, type ThreadSetup, TURN_COUNT_MS } from "./thread-carrier.js";

const { turns, busySeconds, ...options } = workerData as ThreadSetup;
const carrier = new Http2Carrier(options);
/** Until they are cancelled, as each is in the end. `written` keeps their writes in turn. */
const calls = new Map<number, { exchange: Http2Exchange; written?: Promise<void> }>();
let accepted = 0;

const tell = (news: News): void => parentPort!.postMessage(news, []);

/** Intervals are counted rather than timed, so that a pause of the whole process does not count. */
function watchMainThread(limitSeconds: number): void {
  let seen = 0;
  let idle = 0;
  setInterval(() => {
    const count = Atomics.load(turns, 0);
    idle = count === seen ? idle + 1 : 0;
    seen = count;
    if ((idle - 1) * TURN_COUNT_MS > 1000 * limitSeconds) carrier.close();
  }, TURN_COUNT_MS).unref();
}
if (busySeconds) watchMainThread(busySeconds);

async function obey(command: Command): Promise<unknown> {
  if (command.kind === "close") return (carrier.close(), parentPort!.close());
  if (command.kind === "reach") return carrier.reach(command.address);
  if (command.kind === "listen") {
    return carrier.listen(command.options, (path, exchange) => {
      calls.set(--accepted, { exchange });
      tell({ kind: "accepted", call: accepted, path });
    });
  }
  if (command.kind === "call") calls.set(command.call, { exchange: carrier.call(command.address, command.path) });
  const call = calls.get(command.call);
  if (!call) return undefined;
  const { exchange, written = Promise.resolve() } = call;
  if (command.kind === "read") return exchange.read(command.bytes);
  if (command.kind === "write") return (call.written = written.then(() => exchange.write([command.bytes])));
  if (command.kind === "end") return written.then(() => exchange.end(command.status));
  if (command.kind === "cancel") {
    calls.delete(command.call);
    exchange.cancel(command.status);
  }
  return undefined;
}

parentPort!.on("message", ({ ticket, command }: { ticket: number; command: Command }) => {
  obey(command).then(
    (value) => tell({ kind: "answer", ticket, value }),
    (error: unknown) => tell({ kind: "answer", ticket, failure: statusOf(error) }),
  );
});
