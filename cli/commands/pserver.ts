// `scull pserver`.

import type { CommandModule, InferredOptionTypes } from "yargs";
import { serve } from "../../pserver/index.js";
import { formatAddress, parseAddress } from "../../rpc/index.js";
import { commonFlags, countFlag, deviceFlag, expectSafe, flag, withDevice } from "../flags.js";
import { nameDevice, printJson } from "../output.js";

const DEFAULT_TIMEOUT_SECONDS = 600;

const flags = {
  listen: {
    ...flag("listen", "HOST:PORT to listen on; port 0 takes a free one", "HOST:PORT", parseAddress),
    demandOption: true,
  },
  insecure: { type: "boolean", describe: "Allow an address beyond loopback, with no encryption or authentication" },
  timeout: countFlag(
    "timeout",
    `Seconds to wait for the trainers to join (default: ${DEFAULT_TIMEOUT_SECONDS})`,
    1,
    1_000_000,
  ),
  ...commonFlags,
  device: deviceFlag("device", "Where to apply the optimizer (default: cpu)"),
} as const;

export const pserver: CommandModule<object, InferredOptionTypes<typeof flags>> = {
  command: "pserver",
  describe: "Be a parameter server for one job",
  builder: (command) => command.options(flags).example("$0 pserver --listen 127.0.0.1:7164", ""),
  async handler({ listen, insecure, timeout = DEFAULT_TIMEOUT_SECONDS, device, adapter, threads, json }) {
    expectSafe(listen, insecure);
    const onWait = (message: string): void => (json ? printJson({ event: "note", message }) : console.log(message));
    device ??= adapter === undefined ? "cpu" : "webgpu";
    await withDevice({ device, adapter, threads }, async (opened) => {
      const server = await serve(listen, opened, { timeoutSeconds: timeout, onWait }).catch((error: Error) => {
        throw new Error(`cannot listen on ${formatAddress(listen)}: ${error.message}`);
      });
      const address = formatAddress(server.address);
      if (json) printJson({ event: "listening", address, device: opened.kind, pid: process.pid });
      else console.log(`Listening on ${address}\nUsing ${nameDevice(opened)}`);
      await server.done;
      if (json) printJson({ event: "done" });
      else console.log("The job is done");
    });
  },
};
