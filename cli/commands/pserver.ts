// `scull pserver`.

import { hostname } from "node:os";
import type { CommandModule, InferredOptionTypes } from "yargs";
import { chooseAdapters, openDevice } from "../../compute/index.js";
import { serve, serveMetrics } from "../../pserver/index.js";
import { DEFAULT_LEASE_SECONDS, formatAddress, parseAddress } from "../../rpc/index.js";
import { etcd, UnsavedStopError } from "../../trainer/index.js";
import { commonFlags, countFlag, deviceFlag, etcdFlag, flag } from "../flags.js";
import { nameDevice, printJson } from "../output.js";
import { readSecurity, securityFlags } from "../security.js";
import { exitCodeOf, failWithoutEndingJob, stopOnSignals } from "../signals.js";

const DEFAULT_TIMEOUT_SECONDS = 600;

const flags = {
  listen: {
    ...flag("listen", "HOST:PORT to listen on; port 0 takes a free one", "HOST:PORT", parseAddress),
    demandOption: true,
  },
  ...securityFlags,
  timeout: countFlag(
    "timeout",
    `Seconds to wait for the trainers to join (default: ${DEFAULT_TIMEOUT_SECONDS})`,
    1,
    1_000_000,
  ),
  lease: countFlag(
    "lease",
    `Seconds after which a silent trainer is lost (default: ${DEFAULT_LEASE_SECONDS})`,
    1,
    86_400,
  ),
  metrics: flag(
    "metrics",
    "HOST:PORT for /healthz and Prometheus's /metrics, in plain HTTP",
    "HOST:PORT",
    parseAddress,
  ),
  etcd: etcdFlag("Tell trainers of this server through etcd"),
  advertise: flag(
    "advertise",
    "The host to give etcd (default: that of --listen, or else this machine's name)",
    "a host",
    (text) => parseAddress(`${text}:0`)?.host,
  ),
  ...commonFlags,
  device: deviceFlag("device", "Where to apply the optimizer (default: cpu)"),
} as const;

export const pserver: CommandModule<object, InferredOptionTypes<typeof flags>> = {
  command: "pserver",
  describe: "Be a parameter server for one job",
  builder: (command) => command.options(flags).example("$0 pserver --listen 127.0.0.1:7164", ""),
  async handler({ timeout = DEFAULT_TIMEOUT_SECONDS, adapter: index, threads, json, ...given }) {
    const listen = (await readSecurity(given))(given.listen, "listen");
    const { device = index === undefined ? "cpu" : "webgpu", lease: leaseSeconds = DEFAULT_LEASE_SECONDS } = given;
    const onWait = (message: string): void => (json ? printJson({ event: "note", message }) : console.log(message));
    const [adapter] = index === undefined ? [] : await chooseAdapters(device, [index]);
    const open = (): ReturnType<typeof openDevice> => openDevice(device, { threads, adapter });
    const server = await serve(listen, open, { timeoutSeconds: timeout, leaseSeconds, onWait });
    let isStopped = false;
    stopOnSignals(() => {
      isStopped = true;
      if (server.isTraining()) onWait("Stopping once the job has saved. Ctrl-C again stops at once.");
      server.stop();
    });
    const address = formatAddress(server.address);
    const metrics = given.metrics && formatAddress((await serveMetrics(given.metrics, server)).address);
    if (json) printJson({ event: "listening", address, metrics, device: server.device.kind, pid: process.pid });
    else console.log(`Listening on ${address}\nUsing ${nameDevice(server.device)}`);
    if (metrics && !json) console.log(`Metrics are at http://${metrics}/metrics`);

    let lastWord = "";
    const host = given.advertise ?? (["0.0.0.0", "::"].includes(listen.host) ? hostname() : listen.host);
    const withdraw =
      given.etcd === undefined
        ? undefined
        : (await etcd()).advertise(
            given.etcd,
            { host, port: server.address.port },
            {
              leaseSeconds,
              isTraining: server.isTraining,
              onDone: server.stopIfIdle,
              onAway: ({ message }) => (message === lastWord ? undefined : onWait((lastWord = message))),
            },
          );
    try {
      await server.done.finally(withdraw);
    } catch (error) {
      if (!isStopped) throw error;
      return failWithoutEndingJob(new UnsavedStopError(error as Error));
    }
    if (isStopped) process.exitCode = exitCodeOf("SIGINT");
    if (json) printJson({ event: isStopped ? "stopped" : "done" });
    else console.log(isStopped ? "Stopped." : "The job is done");
  },
};
