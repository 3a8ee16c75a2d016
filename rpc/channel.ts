// Servers and clients, with the settings that both ends share.

import { promisify } from "node:util";
import type { ChannelOptions, Client, ServiceDefinition, UntypedServiceImplementation } from "@grpc/grpc-js";
import { type Address, formatAddress } from "./address.js";
import { grpc } from "./library.js";

const OPTIONS: ChannelOptions = {
  // A peer that freezes, or whose machine vanishes, closes no socket. Pings find it within 12 s.
  "grpc.keepalive_time_ms": 2000,
  "grpc.keepalive_timeout_ms": 10_000,
  "grpc.initial_reconnect_backoff_ms": 50,
  "grpc.max_reconnect_backoff_ms": 1000,
  // Tensors travel in pieces of 1 MiB, so this limits only the list of block norms: 4 Gi weights.
  "grpc.max_receive_message_length": 1 << 24,
  // The window is what bounds the data in flight. HTTP/2's default of 64 KiB would idle any fast link.
  "grpc-node.flow_control_window": 1 << 23,
  "grpc.enable_http_proxy": 0,
  "grpc.enable_retries": 0,
  "grpc.enable_channelz": 0,
};

export interface Listener {
  /** With the port that the system chose, if 0 was asked for. */
  readonly address: Address;
  close(): void;
}

export async function listen(
  address: Address,
  service: ServiceDefinition,
  handlers: UntypedServiceImplementation,
): Promise<Listener> {
  const { logVerbosity, Server, ServerCredentials, setLogVerbosity } = grpc();
  // Failures are reported to the caller; the library would print them too.
  if (!process.env.GRPC_VERBOSITY) setLogVerbosity(logVerbosity.NONE);
  const server = new Server(OPTIONS);
  server.addService(service, handlers);
  const port = await promisify(server.bindAsync.bind(server))(
    formatAddress(address),
    ServerCredentials.createInsecure(),
  );
  return { address: { ...address, port }, close: () => server.forceShutdown() };
}

export function connect(address: Address, service: ServiceDefinition): Client {
  const { credentials, makeClientConstructor } = grpc();
  return new (makeClientConstructor(service, ""))(formatAddress(address), credentials.createInsecure(), OPTIONS);
}
