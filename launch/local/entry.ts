// The entry point of a process that the launcher starts. Its arguments are its role, so that it loads only what that
// needs while the launcher is still busy, and the milliseconds between its heartbeats.

import { Worker } from "node:worker_threads";
import { UsageError } from "../../files/index.js";
import type { ChildMessage, Command } from "./messages.js";

const send = (message: ChildMessage): Promise<unknown> => new Promise((sent) => process.send!(message, sent));

const stop = new AbortController();
const firstCommand = new Promise<Command>((resolve) => {
  process.on("message", (command: Command) => (command.kind === "stop" ? stop.abort() : resolve(command)));
});
// Ctrl-C, and a service manager's SIGTERM, reach the whole process group. The launcher then stops the run in order.
for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"])
  process.on(signal, () => void send({ kind: "signalled", signal }));
process.on("disconnect", () => process.exit(1));
// Heartbeats come from a thread of their own, so that a process which is busy is not taken for one which is frozen.
const HEARTBEAT = `setInterval(() => require("node:fs").writeSync(1, "."), ${Number(process.argv[3])})`;
new Worker(HEARTBEAT, { eval: true, execArgv: [] }).on("error", () => {});

async function runServer(): Promise<void> {
  const [{ openDevice }, { serve }] = await Promise.all([
    import("../../compute/index.js"),
    import("../../pserver/index.js"),
  ]);
  const command = (await firstCommand) as Command & { kind: "serve" };
  const { address, done } = await serve(command.address, () => openDevice(command.device, command), {
    ...command,
    onLoss: (generation, { message }) => void send({ kind: "loss", generation, message }),
  });
  await Promise.all([send({ kind: "listening", address }), done]);
}

async function runTrainer(): Promise<void> {
  const [{ restoreJob, RunEvents }, { TrainerProcess, trainInCluster }] = await Promise.all([
    import("../../job/index.js"),
    import("../../trainer/index.js"),
  ]);
  const { request, snapshot } = (await firstCommand) as Command & { kind: "train" };
  const document = await restoreJob(snapshot);
  let sent: Promise<unknown> | undefined;
  const events = new RunEvents();
  events.subscribe((event) => void (sent = send({ kind: "event", event })));
  const trainer = new TrainerProcess(request, document, events);
  await trainInCluster(trainer, stop.signal).finally(() => trainer.close());
  await sent;
}

try {
  await (process.argv[2] === "pserver" ? runServer() : runTrainer());
  process.exit(0);
} catch (error) {
  const { isRecoverable } = await import("../../pserver/index.js");
  const { message } = error as Error;
  const cause = error instanceof UsageError ? "usage" : isRecoverable(error as Error) ? "loss" : "other";
  await send({ kind: "failed", message, cause });
  process.exit(1);
}
