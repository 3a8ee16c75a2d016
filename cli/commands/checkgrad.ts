// `scull checkgrad`.

import type { CommandModule, InferredOptionTypes } from "yargs";
import { parseOverride } from "../../job/index.js";
import { checkJobGradients } from "../../tools/index.js";
import { withDevice } from "../device.js";
import { commonFlags, jobFlags, withJob } from "../flags.js";
import { formatNumber, nameDevice, printChecks } from "../output.js";

const options = { ...jobFlags, ...commonFlags } as const;

export const checkgrad: CommandModule<object, InferredOptionTypes<typeof options> & { job: string }> = {
  command: "checkgrad <job>",
  describe: "Check each parameter's gradient against finite differences, on one batch",
  builder: (command) => withJob(command).options(options).example("$0 checkgrad job.yaml --device webgpu", ""),
  handler: (flags) =>
    withDevice(flags, async (device) => {
      console.error(`Using ${nameDevice(device)}`);
      const overrides = (flags.set ?? []).map(parseOverride);
      const checks = checkJobGradients(
        { jobFile: flags.job, overrides, init: flags.init, device: device.kind },
        device,
      );
      const failed = await printChecks(flags.json, checks, ({ parameter, backward, measured, error }) => [
        parameter,
        `error ${error.toExponential(1)} (backward ${formatNumber(backward)}, measured ${formatNumber(measured)})`,
      ]);
      if (failed.length > 0) throw new Error(`the gradient of ${failed.join(", ")} does not match the cost's slope`);
    }),
};
