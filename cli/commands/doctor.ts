// `scull doctor`.

import type { CommandModule, InferredOptionTypes } from "yargs";
import { describeAdapters, listAdapters } from "../../compute/index.js";
import { examine } from "../../trainer/index.js";
import { commonFlags, withDevice } from "../flags.js";
import { nameDevice, printJson } from "../output.js";

export const doctor: CommandModule<object, InferredOptionTypes<typeof commonFlags>> = {
  command: "doctor",
  describe: "List the adapters, name the device, and check its results against float64",
  builder: (command) => command.options(commonFlags).example("$0 doctor --device webgpu", ""),
  handler: (flags) =>
    withDevice(flags, async (device) => {
      const { kind, description, precisions, maxBufferBytes } = device;
      const adapters = flags.device === "cpu" ? undefined : await listAdapters();
      if (flags.json)
        printJson({ event: "device", device: kind, hardware: description, precisions, maxBufferBytes, adapters });
      else {
        if (adapters) console.log(describeAdapters(adapters));
        console.log(`Using ${nameDevice(device)}`);
        if (kind === "cpu" && flags.device !== "cpu")
          console.log("No hardware GPU was found; --device webgpu tries a software one too");
        console.log(
          `Precisions: ${precisions.join(", ")}. Largest tensor: ${Math.floor(maxBufferBytes / 2 ** 20)} MiB`,
        );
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
