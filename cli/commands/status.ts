// `scull status`.

import type { CommandModule, InferredOptionTypes } from "yargs";
import { readServerList } from "../../checkpoint/index.js";
import { UsageError } from "../../files/index.js";
import { fetchStatus, type ServerStatus } from "../../pserver/index.js";
import { type Address, formatAddress, parseAddress, PreconditionError } from "../../rpc/index.js";
import { etcd } from "../../trainer/index.js";
import { formatBytes, formatRanks, plural } from "../../util/index.js";
import { commonFlags, etcdFlag } from "../flags.js";
import { printJson } from "../output.js";
import { readSecurity, securityFlags } from "../security.js";
import { formatTable, type Row, stripControls } from "../table.js";

const flags = { etcd: etcdFlag("Ask the servers that etcd lists"), ...securityFlags, json: commonFlags.json } as const;

type StatusFlags = InferredOptionTypes<typeof flags> & { servers?: string };

/** An unreachable server has no `status`. */
type Reply = { readonly address: string; readonly status?: ServerStatus };

async function findServers({ servers, etcd: url }: Pick<StatusFlags, "servers" | "etcd">): Promise<Address[]> {
  if (url !== undefined && servers === undefined) return (await etcd()).listedServers(url);
  if (url !== undefined || !servers) throw new UsageError("give one of HOST:PORT,..., a run's folder, or --etcd");
  const addresses = servers.split(",").map((part) => parseAddress(part.trim()));
  return addresses.every((address) => address !== undefined) ? addresses : readServerList(servers);
}

function toJsonFields({ state, tables, ...rest }: ServerStatus): object {
  return {
    state: state.toLowerCase(),
    ...rest,
    tables: tables.map(({ name, rows, bytes, evicted, refused }) => ({ name, rows, bytes, evicted, refused })),
  };
}

export const status: CommandModule<object, StatusFlags> = {
  command: "status [servers]",
  describe: "Show how a job's servers and trainers are doing",
  builder: (command) =>
    command
      .positional("servers", { type: "string", describe: "HOST:PORT,... or the folder of a run on this machine" })
      .options(flags)
      .example("$0 status 127.0.0.1:7164,127.0.0.1:7165", ""),
  async handler(given) {
    const secure = await readSecurity(given);
    const addresses = (await findServers(given)).map((address) =>
      address.credentials ? address : secure(address, "call"),
    );
    const replies = await Promise.all(
      addresses.map(async (server) => {
        const reply = await fetchStatus(server).catch((error: Error) => error);
        const address = formatAddress(server);
        return reply instanceof Error ? { address, error: reply } : { address, status: reply };
      }),
    );
    if (!given.json) console.log(formatStatuses(replies));
    for (const { address, status: found, error } of given.json ? replies : []) {
      const fields = found ? toJsonFields(found) : { state: "unreachable", cause: error.message };
      printJson({ event: "status", address, ...fields });
    }

    const errors = replies.flatMap(({ error }) => error ?? []);
    const message = errors.map((error) => stripControls(error.message)).join("\n");
    if (errors.length > 0)
      throw errors.every((error) => error instanceof PreconditionError) ? new UsageError(message) : new Error(message);
  },
};

function serverRow({ address, status }: Reply): Row {
  if (!status) return [address, "unreachable"];
  const { state, shard, shards, generation, recoveries, step, stepsPerSecond, bytesHeld, bytesIn, bytesOut } = status;
  const place = shards > 0 ? `${shard} of ${shards}` : "-";
  const progress = [String(generation), recoveries, step, stepsPerSecond.toFixed(1)];
  return [address, state.toLowerCase(), place, ...progress, ...[bytesHeld, bytesIn, bytesOut].map(formatBytes)];
}

function describeProblems(address: string, { state, cause, missing }: ServerStatus): string[] {
  return [
    cause && `${address} ${state === "FAILED" ? "has failed" : "is recovering"}: ${stripControls(cause)}`,
    missing.length > 0 ? `${address} is waiting for ${formatRanks(missing)}` : "",
  ].filter(Boolean);
}

function describeSlowest({ slowest, isAsynchronous }: ServerStatus): string[] {
  if (!slowest) return [];
  const margin = isAsynchronous
    ? `${plural(slowest.stepsBehind, "step")} behind the fastest`
    : `${(1000 * slowest.secondsPerStep).toFixed(1)} ms a step behind the others`;
  return [`The slowest is trainer ${slowest.trainer}, ${margin}`];
}

function formatStatuses(replies: readonly Reply[]): string {
  const known = replies.flatMap(({ address, status }) => (status ? [{ address, status }] : []));
  // Every server has the same trainers, and the first sees the most of their waits.
  const first = known
    .map(({ status }) => status)
    .filter(({ trainers }) => trainers.length > 0)
    .sort((a, b) => a.shard - b.shard)
    .at(0);
  const trainers = first?.trainers.map(({ rank, steps, waitSeconds }) => [rank, steps, `${waitSeconds.toFixed(1)} s`]);
  const tables = known.flatMap(({ address, status }) =>
    status.tables.map(({ name, rows, bytes, evicted, refused }) => [
      name,
      address,
      rows ?? "?",
      formatBytes(bytes),
      evicted ?? "?",
      refused ?? "?",
    ]),
  );
  const header = ["Server", "State", "Shard", "Generation", "Recoveries", "Step", "Steps/s", "Held", "In", "Out"];
  const notes = [
    ...known.flatMap(({ address, status }) => describeProblems(address, status)),
    ...(first ? describeSlowest(first) : []),
  ];
  return [
    formatTable(header, replies.map(serverRow)),
    formatTable(["Trainer", "Steps", "Waited"], trainers ?? []),
    formatTable(["Table", "Server", "Rows", "Held", "Evicted", "Refused"], tables),
    notes.join("\n"),
  ]
    .filter(Boolean)
    .join("\n\n");
}
