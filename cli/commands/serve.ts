// `scull serve`.

import { basename, resolve } from "node:path";
import type { CommandModule, InferredOptionTypes } from "yargs";
import type { LoadOptions, ModelEvent } from "../../api/index.js";
import { UsageError } from "../../files/index.js";
import { formatAddress } from "../../rpc/index.js";
import {
  addressesFlag,
  addressFlag,
  commonFlags,
  countFlag,
  deviceFlag,
  moduleFlag,
  pathFlag,
  textFlag,
} from "../flags.js";
import { printEvent, printNote } from "../output.js";
import { listenerFlags, readFlagFile, readSecurity } from "../security.js";
import { stopOnSignals } from "../signals.js";

const DEFAULTS = { threads: 1, batchRows: 256, maxWaitingRows: 16_384, maxBodyMib: 4, timeout: 30 };

const flags = {
  listen: {
    ...addressFlag("listen", "HOST:PORT to listen on, for HTTP and gRPC; port 0 takes a free one"),
    demandOption: true,
  },
  name: textFlag(
    "name",
    "The model's name in the Open Inference Protocol (default: the folder's)",
    "at most 100 letters, digits, dots, dashes and underscores",
    /^\w[\w.-]{0,99}$/,
  ),
  follow: { type: "boolean", describe: "Take up each update that the run publishes" },
  layer: textFlag("layer", "Answer with this layer's output, such as a text's vector", "a name"),
  candidates: pathFlag("candidates", "For a retrieval model: a file or pattern of the items to choose from"),
  seen: pathFlag("seen", "With --candidates: a file or pattern of the items that users have had"),
  module: moduleFlag,
  ...listenerFlags,
  pservers: countFlag(
    "pservers",
    "Keep the model's tables on this many parameter servers, started on this machine",
    1,
    64,
  ),
  connect: addressesFlag("connect", "Keep them on parameter servers that run at HOST:PORT,..."),
  "connect-token-file": pathFlag(
    "connect-token-file",
    "A file with those servers' token, which callers of this one should not have",
  ),
  "tls-ca": pathFlag("tls-ca", "With --connect: the certificates to trust (PEM)"),
  "tls-name": textFlag("tls-name", "With --connect: the name to verify in place of each host's", "a name"),
  "cache-rows": countFlag(
    "cache-rows",
    "With tables on servers: the rows of each to keep here (default: 65536)",
    0,
    1e9,
  ),
  "batch-rows": countFlag(
    "batch-rows",
    `The most rows that requests are joined into; 1 computes each alone (default: ${DEFAULTS.batchRows})`,
    1,
    65_536,
  ),
  "max-waiting-rows": countFlag(
    "max-waiting-rows",
    `The unanswered rows at which requests are refused (default: ${DEFAULTS.maxWaitingRows})`,
    1,
    10_000_000,
  ),
  "max-body-mib": countFlag("max-body-mib", `The largest request, in MiB (default: ${DEFAULTS.maxBodyMib})`, 1, 64),
  timeout: countFlag(
    "timeout",
    `Seconds that a request may wait and compute (default: ${DEFAULTS.timeout})`,
    1,
    86_400,
  ),
  "drain-delay": countFlag(
    "drain-delay",
    "Seconds to go on taking requests after SIGTERM, while a load balancer turns away (default: 0)",
    0,
    3600,
  ),
  device: deviceFlag("device", "Where to compute (default: cpu)"),
  threads: countFlag("threads", `Threads of the CPU back end (default: ${DEFAULTS.threads})`, 1, 256),
  json: commonFlags.json,
} as const;

/** The folder's name, in characters that a URL's path allows. */
const defaultName = (dir: string): string =>
  basename(resolve(dir))
    .replaceAll(/[^\w.-]/g, "_")
    .slice(0, 100) || "model";

/** The options of `loadModel` for tables on servers. */
async function loadTableOptions(given: Partial<InferredOptionTypes<typeof flags>>): Promise<LoadOptions> {
  const { pservers, connect, insecure, "cache-rows": cacheRows, "tls-name": name } = given;
  if (pservers !== undefined && connect !== undefined)
    throw new UsageError("expected --pservers or --connect, not both");
  if (cacheRows !== undefined && (pservers ?? connect) === undefined)
    throw new UsageError("--cache-rows needs --pservers or --connect");
  if (connect === undefined) {
    const unused = (["connect-token-file", "tls-ca", "tls-name"] as const).find((flag) => given[flag] !== undefined);
    if (unused) throw new UsageError(`--${unused} needs --connect`);
    return { pservers, cacheRows };
  }
  const [ca, token] = await Promise.all(
    (["tls-ca", "connect-token-file"] as const).map((flag) => readFlagFile(flag, given[flag])),
  );
  return {
    pservers: connect.map(formatAddress),
    cacheRows,
    token,
    insecure,
    tls: (ca ?? name) === undefined ? undefined : { ca, name },
  };
}

function describeEvent(event: ModelEvent): string {
  if (event.event === "note") return event.message;
  return event.step === undefined ? "Serving the folder's new model" : `Serving step ${event.step}`;
}

export const serve: CommandModule<object, InferredOptionTypes<typeof flags> & { dir: string }> = {
  command: "serve <dir>",
  describe: "Answer requests for a saved model's predictions, over HTTP and gRPC",
  builder: (command) =>
    command
      .positional("dir", { type: "string", demandOption: true, describe: "A run's folder" })
      .options(flags)
      .example("$0 serve run --listen 127.0.0.1:8080", "")
      .example("$0 serve run --listen 127.0.0.1:8080 --name clicks --follow", "")
      .example("$0 serve run --listen 127.0.0.1:8080 --candidates items.csv", ""),
  async handler({ dir, json, name = defaultName(dir), threads = DEFAULTS.threads, ...given }) {
    const { device, module, layer, candidates, seen, follow } = given;
    if (seen !== undefined && candidates === undefined) throw new UsageError("--seen needs --candidates");
    const tables = await loadTableOptions(given);
    const listen = (await readSecurity({ ...given, "tls-ca": undefined, "tls-name": undefined }))(
      given.listen,
      "listen",
    );
    // No other command needs the HTTP library.
    const { startServer } = await import("../../serve/index.js");
    const server = await startServer(dir, {
      address: listen,
      name,
      load: { device, threads, module, layer, candidates, seen, follow, ...tables },
      batchRows: given.batchRows ?? DEFAULTS.batchRows,
      maxWaitingRows: given.maxWaitingRows ?? DEFAULTS.maxWaitingRows,
      maxBodyBytes: (given.maxBodyMib ?? DEFAULTS.maxBodyMib) * 2 ** 20,
      timeoutMs: (given.timeout ?? DEFAULTS.timeout) * 1000,
      onEvent: (event) => printEvent(json, event, describeEvent(event)),
    });
    const signalled = new Promise<void>((stop) => stopOnSignals(stop, "stopped without finishing its requests"));
    const address = formatAddress(server.address);
    const url = `${listen.credentials?.tls ? "https" : "http"}://${address}`;
    const listening = { event: "listening", address, name, device: server.device, pid: process.pid };
    printEvent(json, listening, `Listening on ${address}\nServing ${name} at ${url}/predict, and over gRPC`);

    await signalled;
    printNote(json, "Stopping once the requests under way are answered. Ctrl-C again stops at once.");
    await server.stop((given.drainDelay ?? 0) * 1000);
    printEvent(json, { event: "stopped" }, "Stopped.");
  },
};
