// The entry point of a process that the launcher starts. Its arguments are the milliseconds between its heartbeats and,
// first, its role, so that it can load only what that needs, and do so while the launcher is still busy.

import { Worker } from "node:worker_threads";
import { UsageError } from "../../files/index.js";
import type { Order, Reply } from "./messages.js";

const reply = (message: Reply): Promise<unknown> => new Promise((sent) => process.send!(message, sent));

const stop = new AbortController();
const firstOrder = new Promise<Order>((resolve) => {
  process.on("message", (order: Order) => (order.kind === "stop" ? stop.abort() : resolve(order)));
});
// Ctrl-C, and a service manager's SIGTERM, reach the whole process group. The launcher then stops the run in order.
for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"])
  process.on(signal, () => void reply({ kind: "signalled", signal }));
process.on("disconnect", () => process.exit(1));
// From a thread of its own, so that a process which is busy is not taken for one which is frozen.
const PULSE = `setInterval(() => require("node:fs").writeSync(1, "."), ${Number(process.argv[3])})`;
new Worker(PULSE, { eval: true, execArgv: [] }).on("error", () => {});

async function beServer(): Promise<void> {
  const [{ openDevice }, { serve }] = await Promise.all([
    import("../../compute/index.js"),
    import("../../pserver/index.js"),
  ]);
  const order = (await firstOrder) as Order & { kind: "serve" };
  const { address, done } = await serve(order.address, () => openDevice(order.device, order), order);
  await Promise.all([reply({ kind: "listening", address }), done]);
}

async function beTrainer(): Promise<void> {
  const [{ restoreJob }, { runTrainer }] = await Promise.all([
    import("../../job/index.js"),
    import("../../trainer/index.js"),
  ]);
  const { request, snapshot } = (await firstOrder) as Order & { kind: "train" };
  const document = await restoreJob(snapshot);
  let sent: Promise<unknown> | undefined;
  await runTrainer(request, document, {
    signal: stop.signal,
    report: (event) => void (sent = reply({ kind: "event", event })),
  });
  await sent;
}

try {
  await (process.argv[2] === "pserver" ? beServer() : beTrainer());
  process.exit(0);
} catch (error) {
  const { name, message } = error as Error;
  // By name, so that the process loads no more than its role needs.
  const fault =
    error instanceof UsageError ? "usage" : name === "PeerLostError" || name === "DeviceLostError" ? "loss" : "other";
  await reply({ kind: "failed", message, fault });
  process.exit(1);
}
