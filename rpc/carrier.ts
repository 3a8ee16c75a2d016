// Makes and takes calls on this thread. A connection that breaks fails its calls, and only `reach` tries again.

import { once } from "node:events";
import { type ClientHttp2Session, connect, createServer, type Http2Session } from "node:http2";
import type { Socket } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { type Address, type Credentials, formatAddress } from "./address.js";
import { authorizationFor, type Guard, guardFor } from "./credentials.js";
import { type Exchange, Http2Exchange } from "./exchange.js";
import { BULK_SETTING, Gate, type GateOptions, MAX_STREAMS, type Serve } from "./gate.js";
import { keepAlive } from "./keepalive.js";
import { Code, StatusError } from "./status.js";
import { connectTls, distrustIn } from "./trust.js";

export type Accept = (path: string, exchange: Exchange) => void;

export interface CarrierOptions {
  /**
   * Makes it a carrier of control calls. Its connections go to a listener's grpc-js server, and are pinged: one whose
   * peer answers nothing for this long is broken off. Without it, they are bulk connections.
   */
  readonly leaseSeconds?: number;
}

export interface Carrier {
  /** Waits for a server that may start later, until this is closed. Rejects if TLS shows that it cannot be trusted. */
  reach(address: Address): Promise<void>;
  call(address: Address, path: string): Exchange;
  /** Returns the port. Only calls with the right credentials are accepted. */
  listen(options: GateOptions, accept: Accept): Promise<number>;
  close(): void;
}

/** What bounds a stream's data in flight. HTTP/2's default of 64 KiB would idle any fast link. */
export const WINDOW_BYTES = 1 << 22;

/** Streams bound the memory in flight, so the session need not. */
const SESSION = { maxSessionMemory: 1 << 12, settings: { initialWindowSize: WINDOW_BYTES } };
const FIRST_RETRY_MS = 50;
const LAST_RETRY_MS = 1000;
const CONTENT = { "content-type": "application/grpc" };

export class Http2Carrier implements Carrier {
  readonly #clients = new Map<string, ClientHttp2Session>();
  readonly #sessions = new Set<Http2Session>();
  readonly #gates: Gate[] = [];
  #isClosed = false;

  constructor(private readonly options: CarrierOptions = {}) {}

  async reach(address: Address): Promise<void> {
    for (let retryMs = FIRST_RETRY_MS; !this.#isClosed; retryMs = Math.min(1.5 * retryMs, LAST_RETRY_MS)) {
      const session = this.#sessionWith(address);
      try {
        // A proxy takes a connection whether or not the server is there, and only a server sends settings.
        const opened = [once(session, "remoteSettings").then(() => true), once(session, "close").then(() => false)];
        if (await Promise.race(opened)) return;
      } catch (error) {
        const distrust = distrustIn(error as Error);
        if (distrust) throw new StatusError(distrust.code, distrust.details);
      }
      await sleep(retryMs);
    }
    throw new StatusError(Code.UNAVAILABLE, "the connection closed");
  }

  call(address: Address, path: string): Http2Exchange {
    const headers = { ":method": "POST", ":path": path, te: "trailers", ...CONTENT, ...authorizationFor(address) };
    return new Http2Exchange(this.#sessionWith(address).request(headers), "client");
  }

  #sessionWith(address: Address): ClientHttp2Session {
    const target = formatAddress(address);
    const known = this.#clients.get(target);
    if (known && !known.closed && !known.destroyed) return known;
    const { leaseSeconds } = this.options;
    const settings = { ...SESSION.settings, ...(!leaseSeconds && { customSettings: { [BULK_SETTING]: 1 } }) };
    const [scheme, transport] = address.credentials?.tls
      ? ["https", { createConnection: () => connectTls(address) }]
      : ["http", {}];
    const session = connect(`${scheme}://${target}`, { ...SESSION, ...transport, settings });
    this.#keep(session).once("connect", () => session.destroyed || session.setLocalWindowSize(4 * WINDOW_BYTES));
    if (leaseSeconds) keepAlive(session, leaseSeconds);
    this.#clients.set(target, session);
    return session;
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
    this.#isClosed = true;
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
