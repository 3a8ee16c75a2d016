// `scull status`.

import type { CommandModule, InferredOptionTypes } from "yargs";
import { serversOfRun } from "../../checkpoint/index.js";
import { UsageError } from "../../files/index.js";
import type { ServerStatus } from "../../proto/index.js";
import { fetchStatus } from "../../pserver/index.js";
import { type Address, formatAddress, parseAddress, PreconditionError } from "../../rpc/index.js";
import { etcd } from "../../trainer/index.js";
import { commonFlags, etcdFlag } from "../flags.js";
import { printJson } from "../output.js";
import { readSecurity, securityFlags } from "../security.js";
import { formatStatuses, plain } from "../status-tables.js";

const flags = { etcd: etcdFlag("Ask the servers that etcd lists"), ...securityFlags, json: commonFlags.json } as const;

type Given = InferredOptionTypes<typeof flags> & { servers?: string };

async function addressesOf({ servers, etcd: url }: Pick<Given, "servers" | "etcd">): Promise<Address[]> {
  if (url !== undefined && servers === undefined) return (await etcd()).listedServers(url);
  if (url !== undefined || !servers) throw new UsageError("give one of HOST:PORT,..., a run's folder, or --etcd");
  const addresses = servers.split(",").map((part) => parseAddress(part.trim()));
  return addresses.every((address) => address !== undefined) ? addresses : serversOfRun(servers);
}

function fieldsOf({ state, tables, ...rest }: ServerStatus): object {
  return {
    state: state.toLowerCase(),
    ...rest,
    tables: tables.map(({ name, rows, bytes, evicted, refused }) => ({ name, rows, bytes, evicted, refused })),
  };
}

export const status: CommandModule<object, Given> = {
  command: "status [servers]",
  describe: "Show how a job's servers and trainers are doing",
  builder: (command) =>
    command
      .positional("servers", { type: "string", describe: "HOST:PORT,... or the folder of a run on this machine" })
      .options(flags)
      .example("$0 status 127.0.0.1:7164,127.0.0.1:7165", ""),
  async handler(given) {
    const secure = await readSecurity(given);
    const addresses = (await addressesOf(given)).map((address) =>
      address.credentials ? address : secure(address, "call"),
    );
    const answers = await Promise.all(
      addresses.map(async (server) => {
        const answer = await fetchStatus(server).catch((error: Error) => error);
        const address = formatAddress(server);
        return answer instanceof Error ? { address, error: answer } : { address, status: answer };
      }),
    );
    if (!given.json) console.log(formatStatuses(answers));
    for (const { address, status: found, error } of given.json ? answers : [])
      printJson({
        event: "status",
        address,
        ...(found ? fieldsOf(found) : { state: "unreachable", cause: error.message }),
      });

    const errors = answers.flatMap(({ error }) => error ?? []);
    const message = errors.map((error) => plain(error.message)).join("\n");
    if (errors.length > 0)
      throw errors.every((error) => error instanceof PreconditionError) ? new UsageError(message) : new Error(message);
  },
};
