// Asks a server for its status, as any gRPC client could.

import { type ParameterServerClient, type ServerStatus, services } from "../../proto/index.js";
import { type Address, connect, errorFrom, formatAddress, PeerLostError } from "../../rpc/index.js";

/** The reply of `Status`, whose fields the manual shows. */
export type { ServerStatus };

const ANSWER_MS = 4000;

/** Rejects within seconds, naming the server, if that does not answer. */
export function fetchStatus(address: Address): Promise<ServerStatus> {
  const client = connect(address, services().ParameterServer) as ParameterServerClient;
  const peer = `pserver at ${formatAddress(address)}`;
  return new Promise<ServerStatus>((resolve, reject) =>
    client.status({}, { deadline: Date.now() + ANSWER_MS }, (error, status) => {
      if (!error) return resolve(status!);
      const cause = errorFrom(peer, error);
      const detail = error.details.replace(/ Resolution note: $/, "");
      reject(cause instanceof PeerLostError ? new Error(`${peer} is unreachable (${detail})`) : cause);
    }),
  ).finally(() => client.close());
}
