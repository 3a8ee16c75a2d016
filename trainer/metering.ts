// Counts every wait for a device in a trainer's phases, whichever layer, optimizer or table it is that waits.

import type { Device, ShaderDevice } from "../compute/index.js";
import type { Phases } from "../util/index.js";

/** What a call does before it returns, such as encoding a GPU's commands, is the host's work. Only the rest is a wait. */
export function meter(device: Device, phases: Phases): void {
  const timed =
    <Given extends unknown[], Result>(call: (...given: Given) => Promise<Result>) =>
    (...given: Given): Promise<Result> => {
      const result = call(...given);
      return phases.during("device", () => result);
    };
  const compile = device.compile.bind(device);
  device.compile = async (...given) => {
    const program = await compile(...given);
    return Object.assign(program, { run: timed(program.run.bind(program)) });
  };
  device.read = timed(device.read.bind(device));
  device.finish = timed(device.finish.bind(device));
  if (device.kind === "cpu") return;
  device.readInto = timed(device.readInto.bind(device));
  const gpu = device as ShaderDevice;
  gpu.dispatch = timed(gpu.dispatch.bind(gpu));
}
