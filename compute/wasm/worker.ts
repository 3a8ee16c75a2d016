// A worker thread of the CPU back end. It sleeps outside its event loop, so it takes messages off its port by hand.

import { parentPort, receiveMessageOnPort, workerData } from "node:worker_threads";
import { awaitChange, type Message, POSTED, Runner, type RunnerSetup, type ThreadWork, UNCLAIMED } from "./runner.js";

const setup = workerData as RunnerSetup;
const runner = new Runner(setup);
let seen: number | undefined;

const isBehind = (): boolean => Atomics.load(setup.control, POSTED) !== seen;

async function receive(message: Message): Promise<void> {
  if (message.kind === "args") runner.args = message.args;
  else if (message.kind === "kernels") runner.loadKernels(message.step, message.kernels);
  else if (message.kind === "drop") runner.steps[message.step] = undefined;
  else {
    const exports = (await import(message.url)) as Record<string, ThreadWork<unknown, unknown>["create"]>;
    runner.loadWork(message.step, exports[message.name], message.setup);
  }
}

/** A step that cannot be loaded fails when it is run. */
async function catchUp(): Promise<void> {
  seen = Atomics.load(setup.control, POSTED);
  for (let next; (next = receiveMessageOnPort(parentPort!));) await receive(next.message as Message).catch(() => {});
}

for (;;) {
  awaitChange(setup.control, UNCLAIMED, 0);
  // Loading takes long, and the main thread would wait for it if a task had been claimed.
  if (isBehind()) await catchUp();
  for (let task; (task = runner.claim()) >= 0;) {
    if (isBehind()) await catchUp();
    runner.run(task);
  }
}
