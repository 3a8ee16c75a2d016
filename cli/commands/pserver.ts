// `scull pserver`.

import { hostname } from "node:os";
import type { CommandModule, InferredOptionTypes } from "yargs";
import { serve, serveMetrics } from "../../pserver/index.js";
import { DEFAULT_LEASE_SECONDS, formatAddress, MAX_THREADS, parseAddress } from "../../rpc/index.js";
import { etcd, UnsavedStopError } from "../../trainer/index.js";
import { createOpener } from "../device.js";
import { addressFlag, commonFlags, countFlag, deviceFlag, etcdFlag, flag, pathFlag } from "../flags.js";
import { nameDevice, printEvent, printNote } from "../output.js";
import { readSecurity, securityFlags } from "../security.js";
import { failWithoutEndingJob, signalExitCode, stopOnSignals } from "../signals.js";

const DEFAULT_TIMEOUT_SECONDS = 600;

function parsePorts(text: string): number[] | undefined {
  const ports = text.split(",").map((port) => parseAddress(`localhost:${port.trim()}`)?.port);
  const areDistinct = ports.every((port, i) => port === 0 || ports.indexOf(port) === i);
  return ports.length <= MAX_THREADS && areDistinct && ports.every((port) => port !== undefined) ? ports : undefined;
}

const flags = {
  listen: { ...addressFlag("listen", "HOST:PORT to listen on; port 0 takes a free one"), demandOption: true },
  "wire-ports": flag(
    "wire-ports",
    "More ports, each with a thread for tensors; 0 takes a free one",
    `up to ${MAX_THREADS} different ports, such as 7165,7166`,
    parsePorts,
  ),
  out: pathFlag("out", "The run's folder, if this machine shares it, so that the server saves large tables itself"),
  ...securityFlags,
  timeout: countFlag(
    "timeout",
    `Seconds to wait for the trainers, or the first served model (default: ${DEFAULT_TIMEOUT_SECONDS})`,
    1,
    1_000_000,
  ),
  lease: countFlag(
    "lease",
    `Seconds after which a silent trainer is lost (default: ${DEFAULT_LEASE_SECONDS})`,
    1,
    86_400,
  ),
  metrics: addressFlag("metrics", "HOST:PORT for /healthz and Prometheus's /metrics, in plain HTTP"),
  etcd: etcdFlag("Register this server in etcd, where trainers find it"),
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
  describe: "Be a parameter server for one job, or for served models",
  builder: (command) => command.options(flags).example("$0 pserver --listen 127.0.0.1:7164", ""),
  async handler({ timeout = DEFAULT_TIMEOUT_SECONDS, adapter: index, threads, json, ...given }) {
    const listen = (await readSecurity(given))(given.listen, "listen");
    const { device = index === undefined ? "cpu" : "webgpu", lease: leaseSeconds = DEFAULT_LEASE_SECONDS } = given;
    const onWait = (message: string): void => printNote(json, message);
    const open = await createOpener({ device, adapter: index, threads });
    const server = await serve(listen, open, {
      timeoutSeconds: timeout,
      leaseSeconds,
      onWait,
      wirePorts: given.wirePorts,
      folder: given.out,
    });
    let isStopped = false;
    stopOnSignals(() => {
      isStopped = true;
      if (server.isTraining()) onWait("Stopping once the job has saved. Ctrl-C again stops at once.");
      server.stop();
    });
    const address = formatAddress(server.address);
    const metrics = given.metrics && formatAddress((await serveMetrics(given.metrics, server)).address);
    const listening = { event: "listening", address, metrics, device: server.device.kind, pid: process.pid };
    printEvent(json, listening, `Listening on ${address}\nUsing ${nameDevice(server.device)}`);
    if (metrics && !json) console.log(`Metrics are at http://${metrics}/metrics`);

    let withdraw: (() => unknown) | undefined;
    if (given.etcd !== undefined) {
      const host = given.advertise ?? (["0.0.0.0", "::"].includes(listen.host) ? hostname() : listen.host);
      const advertised = { host, port: server.address.port };
      let lastMessage = "";
      withdraw = (await etcd()).advertise(given.etcd, advertised, {
        leaseSeconds,
        isTraining: server.isTraining,
        onDone: server.stopIfIdle,
        onUnreachable: ({ message }) => (message === lastMessage ? undefined : onWait((lastMessage = message))),
      });
    }
    try {
      await server.done.finally(withdraw);
    } catch (error) {
      if (!isStopped) throw error;
      return failWithoutEndingJob(new UnsavedStopError(error as Error));
    }
    if (isStopped) process.exitCode = signalExitCode("SIGINT");
    printEvent(json, { event: isStopped ? "stopped" : "done" }, isStopped ? "Stopped." : "The job is done");
  },
};
