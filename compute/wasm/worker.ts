// A worker thread of the CPU back end. It never returns to its event loop, so it takes programs off its port by hand.

import { parentPort, receiveMessageOnPort, workerData } from "node:worker_threads";
import { awaitChange, type Executable, Runner, type RunnerSetup, UNCLAIMED } from "./runner.js";

const setup = workerData as RunnerSetup;
const runner = new Runner(setup);
const fetch = (): void => runner.load(receiveMessageOnPort(parentPort!)!.message as Executable);

for (;;) {
  awaitChange(setup.control, UNCLAIMED, 0);
  runner.work({ fetch });
}
