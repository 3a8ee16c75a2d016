// `scull checkgrad`.

import type { CommandModule, InferredOptionTypes } from "yargs";
import { parseOverride } from "../../job/index.js";
import { checkJob } from "../../tools/index.js";
import { commonFlags, jobFlags, withDevice, withJob } from "../flags.js";
import { formatNumber, nameDevice, printJson } from "../output.js";

const options = { ...jobFlags, ...commonFlags } as const;

export const checkgrad: CommandModule<object, InferredOptionTypes<typeof options> & { job: string }> = {
  command: "checkgrad <job>",
  describe: "Check each parameter's gradient against finite differences, on one batch",
  builder: (command) => withJob(command).options(options).example("$0 checkgrad job.yaml --device webgpu", ""),
  handler: (flags) =>
    withDevice(flags, async (device) => {
      console.error(`Using ${nameDevice(device)}`);
      const request = {
        jobFile: flags.job,
        overrides: (flags.set ?? []).map(parseOverride),
        init: flags.init,
        device: device.kind,
      };
      const failed: string[] = [];
      for await (const check of checkJob(request, device)) {
        const { parameter, backward, measured, error, passed } = check;
        if (!passed) failed.push(parameter);
        const slopes = `backward ${formatNumber(backward)}, measured ${formatNumber(measured)}`;
        if (flags.json) printJson({ event: "check", ...check });
        else
          console.log(
            `${passed ? "ok   " : "WRONG"} ${parameter.padEnd(32)} error ${error.toExponential(1)} (${slopes})`,
          );
      }
      if (failed.length > 0) throw new Error(`the gradient of ${failed.join(", ")} does not match the cost's slope`);
    }),
};
