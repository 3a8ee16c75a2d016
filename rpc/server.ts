// A gRPC server. Its one port takes any client, through grpc-js, and also bulk connections, which bypass that.
// Node cannot hand a socket to another thread, so each of its network threads has a port of its own.

import type { Socket } from "node:net";
import type * as Grpc from "@grpc/grpc-js";
import type { Address, Credentials } from "./address.js";
import { type Handler, Stream } from "./calls.js";
import { channelOptions, grpc } from "./grpc-js.js";
import { type Listener, openListener } from "./listener.js";
import { checkCall, unknownMethod } from "./metadata.js";
import { onThisThread, type RawCall } from "./raw-call.js";
import { CANCELLED, PreconditionError, StatusError, statusOf } from "./status.js";
import { ThreadTransport } from "./thread-transport.js";
import { type Accept, Http2Transport } from "./transport.js";

/** A service, and its handlers in grpc-js's own style. */
export interface ServiceEntry {
  readonly service: Grpc.ServiceDefinition;
  readonly grpcHandlers: Grpc.UntypedServiceImplementation;
}

interface ListenOptions {
  readonly leaseSeconds?: number;
  readonly handshakeSeconds?: number;
  /** More ports for the `handlers`, each served by a thread of its own. 0 takes a free one. */
  readonly wirePorts?: readonly number[];
  /** More services that anyone may call: with no token, and with or without TLS. */
  readonly open?: readonly ServiceEntry[];
  /** More services that need the same credentials as the main one. */
  readonly guarded?: readonly ServiceEntry[];
}

/** `handlers` serve any client. Those of `grpcHandlers` are in grpc-js's own style, and are not for bulk connections. */
export async function listen(
  address: Address,
  service: Grpc.ServiceDefinition,
  grpcHandlers: Grpc.UntypedServiceImplementation,
  handlers: Readonly<Record<string, Handler<never, unknown>>> = {},
  { open = [], guarded = [], handshakeSeconds, leaseSeconds, wirePorts = [] }: ListenOptions = {},
): Promise<Listener & { readonly wirePorts: readonly number[] }> {
  const { logVerbosity, Server, ServerCredentials, setLogVerbosity } = grpc();
  // Failures are reported to the caller; the library would print them too.
  if (!process.env.GRPC_VERBOSITY) setLogVerbosity(logVerbosity.NONE);
  const { credentials } = address;
  const main = { service: { ...service }, grpcHandlers: { ...grpcHandlers } };
  for (const [name, handler] of Object.entries(handlers)) {
    // On the wire, every kind of call is a pair of streams.
    main.service[name] = { ...service[name], requestStream: true, responseStream: true };
    main.grpcHandlers[name] = toGrpcHandler(handler);
  }
  const openPaths = new Set(open.flatMap((other) => Object.values(other.service).map(({ path }) => path)));
  const [plain, encrypted] = [false, true].map((isEncrypted) => {
    const interceptors = [checkingInterceptor(credentials, isEncrypted, openPaths)];
    const server = new Server({ ...channelOptions(leaseSeconds), interceptors });
    for (const entry of [main, ...open, ...guarded]) server.addService(entry.service, entry.grpcHandlers);
    refuseUnknownMethods(server);
    // The listener has already terminated TLS.
    return { server, injector: server.createConnectionInjector(ServerCredentials.createInsecure()) };
  });

  async function serveBulk(path: string, call: RawCall): Promise<void> {
    const name = Object.keys(handlers).find((known) => service[known].path === path);
    if (!name && !path.startsWith("/scull."))
      throw new PreconditionError("this port carries only a job's tensors; call the server's main port");
    if (!name) throw unknownMethod(path);
    const { responseSerialize, requestDeserialize } = service[name];
    await handlers[name](new Stream(call, responseSerialize, requestDeserialize as () => never));
    call.end();
  }
  const accept: Accept = (path, call) =>
    void serveBulk(path, call).catch((error: unknown) => call.end(statusOf(error)));
  const transport = new Http2Transport();

  const sockets = new Set<Socket>();
  const listener = await openListener({ ...address, handshakeSeconds }, (socket, { isBulk, isEncrypted }) => {
    if (isBulk) return transport.serve(socket, credentials, accept);
    sockets.add(socket.on("close", () => sockets.delete(socket)));
    (isEncrypted ? encrypted : plain).injector.injectConnection(socket);
  });
  const threads = wirePorts.map(() => new ThreadTransport());
  const close = (): void => {
    for (const part of [listener, transport, ...threads]) part.close();
    setImmediate(() => {
      for (const { server } of [plain, encrypted]) server.forceShutdown();
      for (const socket of sockets) socket.destroy();
    });
  };
  try {
    const ports = threads.map((thread, i) =>
      thread.listen({ ...address, port: wirePorts[i], handshakeSeconds }, accept),
    );
    return { address: listener.address, wirePorts: await Promise.all(ports), close };
  } catch (error) {
    close();
    throw error;
  }
}

/** A refused call reaches no handler, since grpc-js reads no message until the metadata has been passed on. */
export function checkingInterceptor(
  credentials: Credentials | undefined,
  isEncrypted: boolean,
  openPaths: ReadonlySet<string>,
): Grpc.ServerInterceptor {
  return ({ path }, call) =>
    new (grpc().ServerInterceptingCall)(call, {
      start: (begin) =>
        begin({
          onReceiveMetadata(metadata, pass) {
            const refusal = !openPaths.has(path) && checkCall(credentials, isEncrypted, path, metadata.getMap());
            if (refusal) call.sendStatus(refusal);
            else pass(metadata);
          },
        }),
    });
}

/** grpc-js has no catch-all handler, so this wraps the private method by which it finds one. */
function refuseUnknownMethods(server: Grpc.Server): void {
  const internals = server as unknown as { _retrieveHandler(path: string): object | null };
  const retrieve = internals._retrieveHandler.bind(server);
  internals._retrieveHandler = (path) => {
    const known = retrieve(path);
    if (known || !path.startsWith("/scull.")) return known;
    return { path, type: "bidi", func: toGrpcHandler(() => Promise.reject(unknownMethod(path))) };
  };
}

function toGrpcHandler(handler: Handler<never, unknown>): Grpc.handleBidiStreamingCall<unknown, unknown> {
  return (call) => {
    const requests = call.iterator({ destroyOnReturn: false }) as AsyncIterator<never, undefined>;
    const cancelled = (): Promise<never> => Promise.reject(new StatusError(CANCELLED.code, CANCELLED.details));
    handler({
      read: () => requests.next().then(({ value }) => value, cancelled),
      write: (reply) => new Promise((resolve) => call.write(reply, () => resolve())),
      offload: onThisThread,
    }).then(
      () => call.end(),
      (error: unknown) => call.emit("error", statusOf(error)),
    );
  };
}
