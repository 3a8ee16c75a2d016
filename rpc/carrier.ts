// Makes and takes bulk calls on this thread. It neither reconnects nor pings: its users learn of failures otherwise.

import { once } from "node:events";
import { type ClientHttp2Session, connect, createServer, type Http2Session } from "node:http2";
import { type AddressInfo, createServer as createListener, type Server, type Socket } from "node:net";
import { type Address, formatAddress } from "./address.js";
import { type Exchange, Http2Exchange } from "./exchange.js";

export type Accept = (path: string, exchange: Exchange) => void;

export interface Carrier {
  call(address: Address, path: string): Exchange;
  /** Returns the port that the system chose. With no `host`, it listens on every address. */
  listen(host: string | undefined, accept: Accept): Promise<number>;
  close(): void;
}

/** What bounds a stream's data in flight. HTTP/2's default of 64 KiB would idle any fast link. */
export const WINDOW_BYTES = 1 << 22;

/** A setting from HTTP/2's experimental range, by which a listener knows a bulk connection. Other servers ignore it. */
export const BULK_SETTING = 0xf5c1;

/** Streams bound the memory in flight, so the session need not. */
const SESSION = { maxSessionMemory: 1 << 12, settings: { initialWindowSize: WINDOW_BYTES } };
const CONTENT = { "content-type": "application/grpc" };

export class Http2Carrier implements Carrier {
  readonly #clients = new Map<string, ClientHttp2Session>();
  readonly #sessions = new Set<Http2Session>();
  readonly #listeners: Server[] = [];

  call(address: Address, path: string): Http2Exchange {
    const target = formatAddress(address);
    let session = this.#clients.get(target);
    if (!session || session.closed || session.destroyed) {
      const settings = { ...SESSION.settings, customSettings: { [BULK_SETTING]: 1 } };
      const opened = (session = connect(`http://${target}`, { ...SESSION, settings }));
      this.#keep(opened).once("connect", () => opened.destroyed || opened.setLocalWindowSize(4 * WINDOW_BYTES));
      this.#clients.set(target, opened);
    }
    const stream = session.request({ ":method": "POST", ":path": path, te: "trailers", ...CONTENT });
    return new Http2Exchange(stream, "client");
  }

  async listen(host: string | undefined, accept: (path: string, exchange: Http2Exchange) => void): Promise<number> {
    const listener = createListener(this.serving(accept));
    this.#listeners.push(listener);
    await once(listener.listen(0, host), "listening");
    return (listener.address() as AddressInfo).port;
  }

  /** Returns a function that serves a connection. */
  serving(accept: (path: string, exchange: Http2Exchange) => void): (socket: Socket) => void {
    const server = createServer(SESSION);
    server.on("session", (session) => this.#keep(session).setLocalWindowSize(4 * WINDOW_BYTES));
    server.on("stream", (stream, headers) => {
      const exchange = new Http2Exchange(stream, "server");
      if (stream.closed || stream.destroyed) return;
      stream.respond({ ":status": 200, ...CONTENT }, { waitForTrailers: true });
      accept(headers[":path"]!, exchange);
    });
    return (socket) => void server.emit("connection", socket);
  }

  close(): void {
    for (const listener of this.#listeners) listener.close();
    // Later, for the reason that a cancel is.
    setImmediate(() => this.#sessions.forEach((session) => session.destroy()));
  }

  /** A session's error reaches each of its streams. */
  #keep(session: Http2Session): Http2Session {
    this.#sessions.add(session);
    return session.on("error", () => {}).on("close", () => this.#sessions.delete(session));
  }
}
