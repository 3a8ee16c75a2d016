// Servers and clients on grpc-js, which reconnects and pings. A server also takes bulk connections on its one port.

import { once } from "node:events";
import { type AddressInfo, createServer, type Socket } from "node:net";
import type { ChannelOptions, Client, ServerDuplexStream, ServiceDefinition } from "@grpc/grpc-js";
import type { UntypedServiceImplementation } from "@grpc/grpc-js";
import { type Address, formatAddress } from "./address.js";
import { type Handler, Stream } from "./calls.js";
import { BULK_SETTING, Http2Carrier, WINDOW_BYTES } from "./carrier.js";
import { type Exchange, MAX_MESSAGE_BYTES } from "./exchange.js";
import { grpc } from "./library.js";
import { Code, StatusError, statusOf } from "./status.js";

/** A peer that freezes, or whose machine vanishes, closes no socket. Pings find it within 1.2 times the lease. */
export interface Lease {
  readonly leaseSeconds?: number;
}

const optionsFor = ({ leaseSeconds = 10 }: Lease): ChannelOptions => ({
  "grpc.keepalive_time_ms": 200 * leaseSeconds,
  "grpc.keepalive_timeout_ms": 1000 * leaseSeconds,
  "grpc.initial_reconnect_backoff_ms": 50,
  "grpc.max_reconnect_backoff_ms": 1000,
  "grpc.max_receive_message_length": MAX_MESSAGE_BYTES,
  "grpc-node.flow_control_window": WINDOW_BYTES,
  "grpc.enable_http_proxy": 0,
  "grpc.enable_retries": 0,
  "grpc.enable_channelz": 0,
});

/** Where the payload of a client's first frame begins: after HTTP/2's preface, and the frame's header. */
const SETTINGS_START = 24 + 9;
const MAX_SETTINGS_BYTES = 256;

export interface Listener {
  /** With the port that the system chose, if 0 was asked for. */
  readonly address: Address;
  close(): void;
}

type AnyHandlers = Readonly<Record<string, Handler<never, unknown>>>;

/** `handlers` serve any client. Those of `control` are in grpc-js's own style, and are not for bulk connections. */
export async function listen(
  address: Address,
  service: ServiceDefinition,
  control: UntypedServiceImplementation,
  handlers: AnyHandlers = {},
  lease: Lease = {},
): Promise<Listener> {
  const { logVerbosity, Server, ServerCredentials, setLogVerbosity } = grpc();
  // Failures are reported to the caller; the library would print them too.
  if (!process.env.GRPC_VERBOSITY) setLogVerbosity(logVerbosity.NONE);
  const [server, carrier, sockets] = [new Server(optionsFor(lease)), new Http2Carrier(), new Set<Socket>()];
  // On the wire, every kind of call is a pair of streams.
  const entries = Object.entries(handlers);
  const streams = entries.map(([name]) => [name, { ...service[name], requestStream: true, responseStream: true }]);
  server.addService(
    { ...service, ...Object.fromEntries(streams) },
    { ...control, ...Object.fromEntries(entries.map(([name, handler]) => [name, forLibrary(handler)])) },
  );
  const injector = server.createConnectionInjector(ServerCredentials.createInsecure());
  const serveBulk = carrier.serving((path, exchange) => void dispatch(service, handlers, path, exchange));

  const listener = createServer((socket) => {
    sockets.add(socket.on("error", () => {}).on("close", () => sockets.delete(socket)));
    sort(socket, (isBulk) => (isBulk ? serveBulk(socket) : injector.injectConnection(socket)));
  });
  await once(listener.listen(address.port, address.host), "listening");
  return {
    address: { ...address, port: (listener.address() as AddressInfo).port },
    close() {
      listener.close();
      carrier.close();
      setImmediate(() => {
        server.forceShutdown();
        for (const socket of sockets) socket.destroy();
      });
    },
  };
}

/** Looks at the settings with which a connection opens, and puts them back. */
function sort(socket: Socket, serve: (isBulk: boolean) => void): void {
  let opening = Buffer.alloc(0);
  const look = (): void => {
    opening = Buffer.concat([opening, (socket.read() as Buffer | null) ?? Buffer.alloc(0)]);
    if (opening.length < SETTINGS_START) return;
    const end = SETTINGS_START + Math.min(opening.readUIntBE(24, 3), MAX_SETTINGS_BYTES);
    if (opening.length < end) return;
    let isBulk = false;
    for (let at = SETTINGS_START; at + 6 <= end; at += 6) isBulk ||= opening.readUInt16BE(at) === BULK_SETTING;
    socket.off("readable", look).unshift(opening);
    serve(isBulk);
  };
  socket.on("readable", look);
}

async function dispatch(
  service: ServiceDefinition,
  handlers: AnyHandlers,
  path: string,
  exchange: Exchange,
): Promise<void> {
  try {
    const name = Object.keys(handlers).find((known) => service[known].path === path);
    if (!name) throw new StatusError(Code.UNIMPLEMENTED, `there is no bulk method ${path}`);
    const { responseSerialize, requestDeserialize } = service[name];
    await handlers[name](new Stream(exchange, responseSerialize, requestDeserialize as () => never));
    exchange.end();
  } catch (error) {
    exchange.end(statusOf(error));
  }
}

function forLibrary(handler: Handler<never, unknown>): (call: ServerDuplexStream<unknown, unknown>) => void {
  return (call) => {
    const requests = call.iterator({ destroyOnReturn: false }) as AsyncIterator<never, undefined>;
    const lost = (): Promise<never> => Promise.reject(new StatusError(Code.CANCELLED, "the call was cancelled"));
    handler({
      read: () => requests.next().then(({ value }) => value, lost),
      write: (reply) => new Promise((taken) => call.write(reply, () => taken())),
    }).then(
      () => call.end(),
      (error: unknown) => call.emit("error", statusOf(error)),
    );
  };
}

export function connect(address: Address, service: ServiceDefinition, lease: Lease = {}): Client {
  const { credentials, makeClientConstructor } = grpc();
  return new (makeClientConstructor(service, ""))(
    formatAddress(address),
    credentials.createInsecure(),
    optionsFor(lease),
  );
}
