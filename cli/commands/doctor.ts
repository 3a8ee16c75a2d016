// `scull doctor`.

import type { CommandModule, InferredOptionTypes } from "yargs";
import { describeAdapters, surveyAdapters } from "../../compute/index.js";
import { examine } from "../../tools/index.js";
import { commonFlags, withDevice } from "../flags.js";
import { nameDevice, printJson } from "../output.js";

export const doctor: CommandModule<object, InferredOptionTypes<typeof commonFlags>> = {
  command: "doctor",
  describe: "List the adapters, name the device, and check its results against float64",
  builder: (command) => command.options(commonFlags).example("$0 doctor --device webgpu", ""),
  handler: (flags) =>
    withDevice(flags, async (device) => {
      const { kind, description, precisions, whyNotMixed, maxBufferBytes } = device;
      const survey = flags.device === "cpu" ? undefined : await surveyAdapters();
      if (flags.json)
        printJson({
          event: "device",
          device: kind,
          hardware: description,
          precisions,
          whyNotMixed,
          maxBufferBytes,
          ...survey,
        });
      else {
        if (survey) console.log(describeAdapters(survey.adapters));
        // The CPU's description has them already.
        if (kind !== "cpu") for (const warning of survey!.warnings) console.log(`The search reported: ${warning}`);
        console.log(`Using ${nameDevice(device)}`);
        console.log(
          `Precisions: ${precisions.join(", ")}. Largest tensor: ${Math.floor(maxBufferBytes / 2 ** 20)} MiB`,
        );
        if (whyNotMixed) console.log(`No mixed precision: ${whyNotMixed}`);
      }
      const failed: string[] = [];
      for await (const finding of examine(device)) {
        const name = `${finding.check} (${finding.precision})`;
        if (!finding.passed) failed.push(name);
        if (flags.json) printJson({ event: "check", ...finding });
        else
          console.log(
            `${finding.passed ? "ok   " : "WRONG"} ${name.padEnd(32)} error ${finding.error.toExponential(1)}, limit ${finding.tolerance.toExponential(0)}`,
          );
      }
      if (failed.length > 0)
        throw new Error(
          `this device gives wrong results for ${failed.join(", ")}. Update its driver, or use another --device`,
        );
    }),
};
