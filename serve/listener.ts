// One port for HTTP and gRPC. The HTTP server listens, and passes on each connection that speaks HTTP/2.

import { once } from "node:events";
import type { Server } from "node:http";
import type { AddressInfo, Socket } from "node:net";
import { type Address, listenFailed } from "../rpc/index.js";
import { withTimeout } from "../util/index.js";
import type { GrpcServer } from "./grpc.js";
import { RECEIVE_TIMEOUT_MS, MAX_CONNECTIONS } from "./limits.js";

/** The start of HTTP/2's preface, with which no method of HTTP/1.1 begins. */
const PREFACE = "PRI ";

export interface SharedListener {
  readonly port: number;
  /** Refuses connections, and waits for the requests under way. Returns false if it had to cut some off. */
  drain(timeoutMs: number): Promise<boolean>;
}

export async function listen(address: Address, http: Server, grpc: GrpcServer): Promise<SharedListener> {
  const isEncrypted = Boolean(address.credentials?.tls);
  const event = isEncrypted ? "secureConnection" : "connection";
  const httpListeners = http.listeners(event);
  const sockets = new Set<Socket>();
  const unrouted = new Set<Socket>();

  /** Reads a connection's first bytes, and puts them back. */
  function route(socket: Socket): void {
    const deadline = setTimeout(() => socket.destroy(), RECEIVE_TIMEOUT_MS);
    const forget = (): void => {
      clearTimeout(deadline);
      unrouted.delete(socket);
    };
    const onEnd = (): void => void socket.destroy();
    let opening: Buffer = Buffer.alloc(0);
    const onData = (bytes: Buffer): void => {
      opening = Buffer.concat([opening, bytes]);
      const start = opening.toString("latin1", 0, PREFACE.length);
      if (start !== PREFACE && PREFACE.startsWith(start)) return;
      forget();
      socket.off("data", onData).off("end", onEnd).pause().unshift(opening);
      if (start === PREFACE) return grpc.accept(socket);
      for (const listener of httpListeners) listener.call(http, socket);
      socket.resume();
    };
    unrouted.add(socket);
    socket
      .on("error", () => {})
      .on("close", forget)
      .on("end", onEnd)
      .on("data", onData);
  }

  http.removeAllListeners(event).on(event, route);
  http.on("connection", (socket) => sockets.add(socket.on("close", () => sockets.delete(socket))));
  http.maxConnections = MAX_CONNECTIONS;
  await once(http.listen({ host: address.host, port: address.port, backlog: MAX_CONNECTIONS }), "listening").catch(
    listenFailed(address),
  );
  return {
    port: (http.address() as AddressInfo).port,
    async drain(timeoutMs) {
      const closed = once(http.close(), "close");
      grpc.drain();
      for (const socket of unrouted) socket.destroy();
      const hasDrained = (await withTimeout(closed, timeoutMs)) !== undefined;
      for (const socket of sockets) socket.destroy();
      return hasDrained;
    },
  };
}
