// Makes and serves calls on this thread. A connection that breaks fails its calls, and only `waitForReady` retries.

import { once } from "node:events";
import { type ClientHttp2Session, connect, createServer, type Http2Server, type Http2Session } from "node:http2";
import { setTimeout as sleep } from "node:timers/promises";
import { type Address, type Credentials, formatAddress } from "./address.js";
import { keepAlive } from "./keepalive.js";
import { BULK_SETTING, type Listener, type ListenerOptions, MAX_STREAMS, openListener } from "./listener.js";
import { callMetadata, checkCall } from "./metadata.js";
import { Http2Call, type RawCall } from "./raw-call.js";
import { Code, StatusError } from "./status.js";
import { connectTls, tlsFailure } from "./tls.js";

export type Accept<Call = RawCall> = (path: string, call: Call) => void;

export interface Transport {
  /** Waits, until `close`, for a server that may start later. Rejects if TLS shows that it cannot be trusted. */
  waitForReady(address: Address): Promise<void>;
  call(address: Address, path: string): RawCall;
  /** Returns the port. `accept` gets only the calls that pass `checkCall`. */
  listen(options: ListenerOptions, accept: Accept): Promise<number>;
  close(): void;
}

/** A stream's flow-control window. HTTP/2's default of 64 KiB would idle any fast link. */
export const WINDOW_BYTES = 1 << 22;

/** Streams bound the memory in flight, so the session need not. */
const SESSION = { maxSessionMemory: 1 << 12, settings: { initialWindowSize: WINDOW_BYTES } };
const MIN_BACKOFF_MS = 50;
const MAX_BACKOFF_MS = 1000;
const CONTENT = { "content-type": "application/grpc" };

export class Http2Transport implements Transport {
  readonly #clients = new Map<string, ClientHttp2Session>();
  readonly #sessions = new Set<Http2Session>();
  readonly #listeners: Listener[] = [];
  #isClosed = false;

  /**
   * With `leaseSeconds`, its connections are for control calls: they go to a listener's grpc-js server, and break when
   * heartbeats have had no answer for that long. Without it, they are bulk connections.
   */
  constructor(private readonly options: { readonly leaseSeconds?: number } = {}) {}

  async waitForReady(address: Address): Promise<void> {
    for (let backoffMs = MIN_BACKOFF_MS; !this.#isClosed; backoffMs = Math.min(1.5 * backoffMs, MAX_BACKOFF_MS)) {
      const session = this.#connect(address);
      try {
        // A proxy takes a connection whether or not the server is there, and only a server sends settings.
        const opened = [once(session, "remoteSettings").then(() => true), once(session, "close").then(() => false)];
        if (await Promise.race(opened)) return;
      } catch (error) {
        const failure = tlsFailure(error as Error);
        if (failure) throw failure;
      }
      await sleep(backoffMs);
    }
    throw new StatusError(Code.UNAVAILABLE, "the connection closed");
  }

  call(address: Address, path: string): Http2Call {
    const headers = { ":method": "POST", ":path": path, te: "trailers", ...CONTENT, ...callMetadata(address) };
    return new Http2Call(this.#connect(address).request(headers), "client");
  }

  async listen(options: ListenerOptions, accept: Accept<Http2Call>): Promise<number> {
    const server = this.createServer(options.credentials, accept);
    const listener = await openListener(options, (socket) => server.emit("connection", socket));
    if (this.#isClosed) listener.close();
    else this.#listeners.push(listener);
    return listener.address.port;
  }

  /** The server has no port: emit its connections on it. */
  createServer(credentials: Credentials | undefined, accept: Accept<Http2Call>): Http2Server {
    const server = createServer({ ...SESSION, settings: { ...SESSION.settings, maxConcurrentStreams: MAX_STREAMS } });
    server.on("session", (session) => this.#track(session).setLocalWindowSize(4 * WINDOW_BYTES));
    return server.on("stream", (stream, headers) => {
      const call = new Http2Call(stream, "server");
      if (stream.closed || stream.destroyed) return;
      stream.respond({ ":status": 200, ...CONTENT }, { waitForTrailers: true });
      const refusal = checkCall(credentials, stream.session!.encrypted!, headers[":path"]!, headers);
      if (refusal) call.end(refusal);
      else accept(headers[":path"]!, call);
    });
  }

  close(): void {
    this.#isClosed = true;
    for (const listener of this.#listeners) listener.close();
    // This is deferred for the same reason as `Http2Call.cancel`.
    setImmediate(() => this.#sessions.forEach((session) => session.destroy()));
  }

  /** Reuses the session with `address` if one is open. */
  #connect(address: Address): ClientHttp2Session {
    const target = formatAddress(address);
    const known = this.#clients.get(target);
    if (known && !known.closed && !known.destroyed) return known;
    const { leaseSeconds } = this.options;
    const settings = { ...SESSION.settings, ...(!leaseSeconds && { customSettings: { [BULK_SETTING]: 1 } }) };
    const createConnection = address.credentials?.tls && (() => connectTls(address));
    const session = connect(`http${createConnection ? "s" : ""}://${target}`, {
      ...SESSION,
      createConnection,
      settings,
    });
    this.#track(session).once("connect", () => session.destroyed || session.setLocalWindowSize(4 * WINDOW_BYTES));
    if (leaseSeconds) keepAlive(session, leaseSeconds);
    this.#clients.set(target, session);
    return session;
  }

  /** A session's error needs no handling here, since each of its streams gets it. */
  #track(session: Http2Session): Http2Session {
    this.#sessions.add(session);
    return session.on("error", () => {}).on("close", () => this.#sessions.delete(session));
  }
}
