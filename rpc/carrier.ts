// Makes and takes bulk calls on this thread. It neither reconnects nor pings: its users learn of failures otherwise.

import { type ClientHttp2Session, connect, createServer, type Http2Session } from "node:http2";
import type { Socket } from "node:net";
import { type Address, type Credentials, formatAddress } from "./address.js";
import { authorizationFor, type Guard, guardFor } from "./credentials.js";
import { type Exchange, Http2Exchange } from "./exchange.js";
import { BULK_SETTING, Gate, type GateOptions, MAX_STREAMS, type Serve } from "./gate.js";
import { connectTls } from "./trust.js";

export type Accept = (path: string, exchange: Exchange) => void;

export interface Carrier {
  call(address: Address, path: string): Exchange;
  /** Returns the port. Only calls with the right credentials are accepted. */
  listen(options: GateOptions, accept: Accept): Promise<number>;
  close(): void;
}

/** What bounds a stream's data in flight. HTTP/2's default of 64 KiB would idle any fast link. */
export const WINDOW_BYTES = 1 << 22;

/** Streams bound the memory in flight, so the session need not. */
const SESSION = { maxSessionMemory: 1 << 12, settings: { initialWindowSize: WINDOW_BYTES } };
const CONTENT = { "content-type": "application/grpc" };

export class Http2Carrier implements Carrier {
  readonly #clients = new Map<string, ClientHttp2Session>();
  readonly #sessions = new Set<Http2Session>();
  readonly #gates: Gate[] = [];

  call(address: Address, path: string): Http2Exchange {
    const target = formatAddress(address);
    let session = this.#clients.get(target);
    if (!session || session.closed || session.destroyed) {
      const settings = { ...SESSION.settings, customSettings: { [BULK_SETTING]: 1 } };
      const [scheme, transport] = address.credentials?.tls
        ? ["https", { createConnection: () => connectTls(address) }]
        : ["http", {}];
      const opened = (session = connect(`${scheme}://${target}`, { ...SESSION, ...transport, settings }));
      this.#keep(opened).once("connect", () => opened.destroyed || opened.setLocalWindowSize(4 * WINDOW_BYTES));
      this.#clients.set(target, opened);
    }
    const headers = { ":method": "POST", ":path": path, te: "trailers", ...CONTENT, ...authorizationFor(address) };
    return new Http2Exchange(session.request(headers), "client");
  }

  listen(options: GateOptions, accept: (path: string, exchange: Http2Exchange) => void): Promise<number> {
    const gate = new Gate(options, this.serving(options.credentials, accept));
    this.#gates.push(gate);
    return gate.open();
  }

  /** Returns a function that serves a connection. */
  serving(credentials: Credentials | undefined, accept: (path: string, exchange: Http2Exchange) => void): Serve {
    const [plain, encrypted] = [false, true].map((kind) => this.#server(guardFor(credentials, kind), accept));
    return (socket, { isEncrypted }) => (isEncrypted ? encrypted : plain)(socket);
  }

  #server(guard: Guard, accept: (path: string, exchange: Http2Exchange) => void): (socket: Socket) => void {
    const server = createServer({ ...SESSION, settings: { ...SESSION.settings, maxConcurrentStreams: MAX_STREAMS } });
    server.on("session", (session) => this.#keep(session).setLocalWindowSize(4 * WINDOW_BYTES));
    server.on("stream", (stream, headers) => {
      const exchange = new Http2Exchange(stream, "server");
      if (stream.closed || stream.destroyed) return;
      stream.respond({ ":status": 200, ...CONTENT }, { waitForTrailers: true });
      const refusal = guard(headers.authorization);
      if (refusal) exchange.end(refusal);
      else accept(headers[":path"]!, exchange);
    });
    return (socket) => void server.emit("connection", socket);
  }

  close(): void {
    for (const gate of this.#gates) gate.close();
    // Later, for the reason that a cancel is.
    setImmediate(() => this.#sessions.forEach((session) => session.destroy()));
  }

  /** A session's error reaches each of its streams. */
  #keep(session: Http2Session): Http2Session {
    this.#sessions.add(session);
    return session.on("error", () => {}).on("close", () => this.#sessions.delete(session));
  }
}
