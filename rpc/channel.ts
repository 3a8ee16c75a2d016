// Servers and clients on grpc-js, which reconnects and pings. A server also takes bulk connections on its one port.

import type { Socket } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import type {
  ChannelOptions,
  Client,
  Interceptor,
  ServerDuplexStream,
  ServerInterceptor,
  ServiceDefinition,
  UntypedServiceImplementation,
} from "@grpc/grpc-js";
import { type Address, formatAddress } from "./address.js";
import { type Handler, Stream } from "./calls.js";
import { Http2Carrier, WINDOW_BYTES } from "./carrier.js";
import { authorizationFor, type Guard, guardFor } from "./credentials.js";
import { type Exchange, MAX_MESSAGE_BYTES } from "./exchange.js";
import { Gate, type GateOptions, MAX_STREAMS } from "./gate.js";
import { grpc } from "./library.js";
import { Code, type Status, StatusError, statusOf } from "./status.js";
import { probe, trustFor } from "./trust.js";

/** A peer that freezes, or whose machine vanishes, closes no socket. Pings find it within 1.2 times the lease. */
export interface Lease {
  readonly leaseSeconds?: number;
}

export const DEFAULT_LEASE_SECONDS = 10;

const optionsFor = ({ leaseSeconds = DEFAULT_LEASE_SECONDS }: Lease): ChannelOptions => ({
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

const PROBE_EVERY_MS = 500;

export interface Listener {
  /** With the port that the system chose, if 0 was asked for. */
  readonly address: Address;
  close(): void;
}

/** A service in grpc-js's own style. */
export interface ServiceEntry {
  readonly service: ServiceDefinition;
  readonly control: UntypedServiceImplementation;
}

export interface ListenOptions extends Lease, Pick<GateOptions, "openingSeconds"> {
  /** More services that anyone may call: with no token, and with or without TLS. */
  readonly open?: readonly ServiceEntry[];
  /** More that need what the first does. */
  readonly guarded?: readonly ServiceEntry[];
}

type AnyHandlers = Readonly<Record<string, Handler<never, unknown>>>;

/** `handlers` serve any client. Those of `control` are in grpc-js's own style, and are not for bulk connections. */
export async function listen(
  address: Address,
  service: ServiceDefinition,
  control: UntypedServiceImplementation,
  handlers: AnyHandlers = {},
  { open = [], guarded = [], openingSeconds, ...lease }: ListenOptions = {},
): Promise<Listener> {
  const { logVerbosity, Server, ServerCredentials, setLogVerbosity } = grpc();
  // Failures are reported to the caller; the library would print them too.
  if (!process.env.GRPC_VERBOSITY) setLogVerbosity(logVerbosity.NONE);
  const { credentials } = address;
  const carrier = new Http2Carrier();
  const sockets = new Set<Socket>();
  // On the wire, every kind of call is a pair of streams.
  const entries = Object.entries(handlers);
  const streams = entries.map(([name]) => [name, { ...service[name], requestStream: true, responseStream: true }]);
  const openPaths = new Set(open.flatMap((other) => Object.values(other.service).map(({ path }) => path)));
  const [plain, encrypted] = [false, true].map((isEncrypted) => {
    const interceptors = [guarding(guardFor(credentials, isEncrypted), openPaths)];
    const server = new Server({ ...optionsFor(lease), "grpc.max_concurrent_streams": MAX_STREAMS, interceptors });
    server.addService(
      { ...service, ...Object.fromEntries(streams) },
      { ...control, ...Object.fromEntries(entries.map(([name, handler]) => [name, forLibrary(handler)])) },
    );
    for (const other of [...open, ...guarded]) server.addService(other.service, other.control);
    // The gate has seen to TLS.
    return { server, injector: server.createConnectionInjector(ServerCredentials.createInsecure()) };
  });
  const serveBulk = carrier.serving(credentials, (path, exchange) => void dispatch(service, handlers, path, exchange));

  const gate = new Gate({ ...address, openingSeconds }, (socket, kind) => {
    sockets.add(socket.on("close", () => sockets.delete(socket)));
    if (kind.isBulk) serveBulk(socket, kind);
    else (kind.isEncrypted ? encrypted : plain).injector.injectConnection(socket);
  });
  return {
    address: { ...address, port: await gate.open() },
    close() {
      gate.close();
      carrier.close();
      setImmediate(() => {
        for (const { server } of [plain, encrypted]) server.forceShutdown();
        for (const socket of sockets) socket.destroy();
      });
    },
  };
}

/** grpc-js reads no message until a call's metadata has been passed on. */
function guarding(guard: Guard, openPaths: ReadonlySet<string>): ServerInterceptor {
  return ({ path }, call) =>
    new (grpc().ServerInterceptingCall)(call, {
      start: (begin) =>
        begin({
          onReceiveMetadata(metadata, pass) {
            const refusal = openPaths.has(path) ? undefined : guard(metadata.get("authorization")[0]?.toString());
            if (refusal) call.sendStatus(refusal);
            else pass(metadata);
          },
        }),
    });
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
  const trust = address.credentials?.tls && trustFor(address);
  const transport = trust
    ? credentials.createFromSecureContext(trust.secureContext, trust)
    : credentials.createInsecure();
  return new (makeClientConstructor(service, ""))(formatAddress(address), transport, {
    ...optionsFor(lease),
    ...(trust && { "grpc.ssl_target_name_override": trust.servername }),
    interceptors: [presenting(authorizationFor(address))],
  });
}

function presenting({ authorization }: { authorization?: string }): Interceptor {
  return (options, nextCall) =>
    new (grpc().InterceptingCall)(nextCall(options), {
      start(metadata, listener, next) {
        if (authorization) metadata.set("authorization", authorization);
        next(metadata, listener);
      },
    });
}

/**
 * Waits for a server that may start later, until `client` is closed. grpc-js would try a failed handshake again for ever
 * and not say why, so handshakes of this function's own find one that is `distrusted`.
 */
export function whenReady(
  client: Client,
  address: Address,
  ready: () => void,
  distrusted: (status: Status) => void,
): void {
  const waiting = new AbortController();
  client.waitForReady(Infinity, (closed) => {
    waiting.abort();
    if (!closed) ready();
  });
  const watch = async (): Promise<void> => {
    for (;;) {
      await sleep(PROBE_EVERY_MS, undefined, { ref: false });
      const status = waiting.signal.aborted ? undefined : await probe(address);
      if (waiting.signal.aborted) return;
      if (status) return distrusted(status);
    }
  };
  if (address.credentials?.tls) void watch();
}
