// Makes and serves calls on this thread. A connection that breaks fails its calls, and only `waitForReady` retries.

import type { Socket } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { TLSSocket } from "node:tls";
import { type Address, type Credentials, formatAddress } from "./address.js";
import { Http2Call, requestHeaders } from "./http2/call.js";
import { Http2Connection } from "./http2/connection.js";
import { keepAlive } from "./http2/keepalive.js";
import { type Listener, type ListenerOptions, openListener } from "./listener.js";
import { checkCall } from "./metadata.js";
import type { RawCall } from "./raw-call.js";
import { Code, StatusError } from "./status.js";
import { tlsFailure } from "./tls.js";

export type Accept<Call = RawCall> = (path: string, call: Call) => void;

export interface Transport {
  /** Waits, until `close`, for a server that may start later. Rejects if TLS shows that it cannot be trusted. */
  waitForReady(address: Address): Promise<void>;
  call(address: Address, path: string): RawCall;
  /** Returns the port. `accept` gets only the calls that pass `checkCall`. */
  listen(options: ListenerOptions, accept: Accept): Promise<number>;
  close(): void;
}

const MIN_BACKOFF_MS = 50;
const MAX_BACKOFF_MS = 1000;

export class Http2Transport implements Transport {
  /** The connections that this side has made, by their address. There are several only if a server limits their streams. */
  readonly #clients = new Map<string, Set<Http2Connection>>();
  readonly #connections = new Set<Http2Connection>();
  /** The encoded headers of each kind of call. */
  readonly #requestHeaders = new Map<string, Buffer>();
  readonly #listeners: Listener[] = [];
  #isClosed = false;

  /**
   * With `leaseSeconds`, its connections are for control calls: they go to a listener's grpc-js server, and break when
   * heartbeats have had no answer for that long. Without it, they are bulk connections.
   */
  constructor(private readonly options: { readonly leaseSeconds?: number } = {}) {}

  async waitForReady(address: Address): Promise<void> {
    for (let backoffMs = MIN_BACKOFF_MS; !this.#isClosed; backoffMs = Math.min(1.5 * backoffMs, MAX_BACKOFF_MS)) {
      try {
        // A proxy takes a connection whether or not the server is there, and only a server sends settings.
        return await this.#connect(address).ready.promise;
      } catch (error) {
        const failure = tlsFailure(error as Error);
        if (failure) throw failure;
      }
      await sleep(backoffMs);
    }
    throw new StatusError(Code.UNAVAILABLE, "the connection closed");
  }

  call(address: Address, path: string): Http2Call {
    const key = `${formatAddress(address)} ${path} ${address.credentials?.token}`;
    if (!this.#requestHeaders.has(key)) this.#requestHeaders.set(key, requestHeaders(address, path));
    return new Http2Call(this.#connect(address).openStream(), this.#requestHeaders.get(key));
  }

  async listen(options: ListenerOptions, accept: Accept<Http2Call>): Promise<number> {
    const listener = await openListener(options, (socket) => this.serve(socket, options.credentials, accept));
    if (this.#isClosed) listener.close();
    else this.#listeners.push(listener);
    return listener.address.port;
  }

  /** Serves a connection that a listener has accepted. */
  serve(socket: Socket, credentials: Credentials | undefined, accept: Accept<Http2Call>): void {
    const connection = Http2Connection.accept(socket, (stream, headers) => {
      const call = new Http2Call(stream);
      const refusal = checkCall(credentials, socket instanceof TLSSocket, headers[":path"], headers);
      if (refusal) call.end(refusal);
      else accept(headers[":path"], call);
    });
    addUntilClosed(this.#connections, connection);
  }

  /** A call that is ended in this turn of the event loop still sends its status. */
  close(): void {
    this.#isClosed = true;
    for (const listener of this.#listeners) listener.close();
    setImmediate(() => this.#connections.forEach((connection) => connection.close()));
  }

  /** Reuses a connection to `address` if one can take another call. */
  #connect(address: Address): Http2Connection {
    const target = formatAddress(address);
    const known = this.#clients.get(target) ?? new Set();
    for (const connection of known) if (connection.canOpenStream) return connection;
    const { leaseSeconds } = this.options;
    const connection = Http2Connection.connect(address, !leaseSeconds);
    if (leaseSeconds) keepAlive(connection, leaseSeconds);
    this.#clients.set(target, known);
    addUntilClosed(known, connection);
    addUntilClosed(this.#connections, connection);
    return connection;
  }
}

function addUntilClosed(connections: Set<Http2Connection>, connection: Http2Connection): void {
  connections.add(connection);
  void connection.closed.promise.then(() => connections.delete(connection));
}
