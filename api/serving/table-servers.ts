// The options of `loadModel` that put a model's tables on parameter servers.

import { z } from "zod";
import type { TableServers } from "../../inference/index.js";
import { MAX_TRAINERS } from "../../pserver/index.js";
import { type Address, assertProtected, parseAddress, validateCredentials } from "../../rpc/index.js";
import { UsageError } from "../errors.js";

const DEFAULT_CACHE_ROWS = 2 ** 16;
const MAX_LOCAL_SERVERS = 64;

const text = z.string().optional();

export const serverOptionsShape = {
  pservers: z.union([z.int().min(1).max(MAX_LOCAL_SERVERS), z.array(z.string()).min(1).max(MAX_TRAINERS)]).optional(),
  cacheRows: z.int().min(0).max(1e9).optional(),
  tls: z.strictObject({ ca: text, name: text }).optional(),
  token: text,
  insecure: z.boolean().optional(),
};
type ServerOptions = z.output<z.ZodObject<typeof serverOptionsShape>>;

const NAMES = {
  cert: "tls.cert",
  key: "tls.key",
  ca: "tls.ca",
  name: "tls.name",
  token: "token",
  insecure: "insecure",
};

export function tableServersOf(options: ServerOptions, onFailure: () => void): TableServers | undefined {
  const { pservers, cacheRows = DEFAULT_CACHE_ROWS } = options;
  const credential = (["tls", "token", "insecure"] as const).find((option) => options[option] !== undefined);
  if (credential && !Array.isArray(pservers))
    throw new UsageError(`loadModel: ${credential} is for pservers that are given by address`);
  if (pservers === undefined) {
    if (options.cacheRows !== undefined) throw new UsageError("loadModel: cacheRows needs pservers");
    return undefined;
  }
  if (typeof pservers === "number") {
    const addresses = async (): Promise<Address[]> =>
      (await import("../../launch/index.js")).startModelServers(pservers);
    return { addresses, cacheRows, onFailure };
  }
  const given = securedAddresses(pservers, options);
  return { addresses: async () => given, cacheRows, onFailure };
}

function securedAddresses(texts: readonly string[], options: ServerOptions): Address[] {
  try {
    const credentials = validateCredentials(options, NAMES);
    return texts.map((given, i) => {
      const address = parseAddress(given);
      if (!address) throw new UsageError(`pservers: expected HOST:PORT, found ${JSON.stringify(given)}`);
      if (texts.indexOf(given) < i) throw new UsageError(`pservers: has ${given} twice`);
      assertProtected({ ...address, credentials }, "call", options.insecure, NAMES);
      return { ...address, credentials };
    });
  } catch (error) {
    throw new UsageError(`loadModel: ${(error as Error).message}`);
  }
}
