// `scull doctor`.

import type { CommandModule, InferredOptionTypes } from "yargs";
import { describeAdapters, listAdapters } from "../../compute/index.js";
import { checkDevice } from "../../tools/index.js";
import { formatBytes } from "../../util/index.js";
import { withDevice } from "../device.js";
import { commonFlags } from "../flags.js";
import { nameDevice, printChecks, printEvent } from "../output.js";

export const doctor: CommandModule<object, InferredOptionTypes<typeof commonFlags>> = {
  command: "doctor",
  describe: "List the adapters, name the device, and check its results against float64",
  builder: (command) => command.options(commonFlags).example("$0 doctor --device webgpu", ""),
  handler: (flags) =>
    withDevice(flags, async (device) => {
      const { kind, description, precisions, whyNotMixed, maxBufferBytes } = device;
      const survey = flags.device === "cpu" ? undefined : await listAdapters();
      const limits = { precisions, whyNotMixed, maxBufferBytes };
      const lines = [
        survey && describeAdapters(survey.adapters),
        // The CPU's description has the warnings already.
        ...(kind === "cpu" ? [] : survey!.warnings.map((warning) => `The search reported: ${warning}`)),
        `Using ${nameDevice(device)}`,
        `Precisions: ${precisions.join(", ")}. Largest tensor: ${formatBytes(maxBufferBytes)}`,
        whyNotMixed && `No mixed precision: ${whyNotMixed}`,
      ];
      const event = { event: "device", device: kind, hardware: description, ...limits, ...survey };
      printEvent(flags.json, event, lines.filter(Boolean).join("\n"));
      const failed = await printChecks(flags.json, checkDevice(device), ({ check, precision, error, tolerance }) => [
        `${check} (${precision})`,
        `error ${error.toExponential(1)}, limit ${tolerance.toExponential(0)}`,
      ]);
      if (failed.length > 0)
        throw new Error(
          `this device gives wrong results for ${failed.join(", ")}. Update its driver, or use another --device`,
        );
    }),
};
