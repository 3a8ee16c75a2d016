// A listening port. It takes each connection through TLS and as far as HTTP/2's first frame, within limits, and hands it on.

import { once } from "node:events";
import { type AddressInfo, createServer, type Socket } from "node:net";
import { createServer as createTlsServer } from "node:tls";
import type { Credentials } from "./address.js";

/** A setting from HTTP/2's experimental range, by which a listener knows a bulk connection. Other servers ignore it. */
export const BULK_SETTING = 0xf5c1;

/** For a port. A trainer makes three to each server, and a job has up to 1024 trainers. */
const MAX_CONNECTIONS = 4096;
/** For a connection. Each communicator keeps up to three open. */
export const MAX_STREAMS = 4096;
export const OPENING_SECONDS = 30;

/** The first byte of a connection that uses TLS. */
const TLS_HANDSHAKE = 0x16;
/** A frame of no settings, from which a caller that expects TLS learns that there is none. */
const PLAIN_GREETING = Uint8Array.of(0, 0, 0, 4, 0, 0, 0, 0, 0);
/** Where the payload of a client's first frame begins: after HTTP/2's preface, and the frame's header. */
const SETTINGS_START = 24 + 9;
const MAX_SETTINGS_BYTES = 256;

export interface GateOptions {
  /** By default, every address. */
  readonly host?: string;
  /** By default, one that the system chooses. */
  readonly port?: number;
  readonly credentials?: Credentials;
  /** How long a connection may take over its handshake and preface. */
  readonly openingSeconds?: number;
}

/** A connection without TLS is handed on even where TLS is needed, so that its calls can be told so. */
export type Serve = (socket: Socket, kind: { readonly isBulk: boolean; readonly isEncrypted: boolean }) => void;

export class Gate {
  readonly #listener = createServer((socket) => this.#admit(socket));
  readonly #tls?: ReturnType<typeof createTlsServer>;
  /** Those not yet handed on, by their ends, which a TLS socket shares with the one beneath it. */
  readonly #opening = new Map<string, { socket: Socket; deadline: NodeJS.Timeout }>();
  readonly #openingMs: number;

  constructor(
    private readonly options: GateOptions,
    private readonly serve: Serve,
  ) {
    const { credentials: { tls } = {}, openingSeconds = OPENING_SECONDS } = options;
    this.#openingMs = openingSeconds * 1000;
    this.#listener.maxConnections = MAX_CONNECTIONS;
    if (!tls) return;
    const settings = { cert: tls.cert, key: tls.key, ALPNProtocols: ["h2"], handshakeTimeout: this.#openingMs };
    this.#tls = createTlsServer(settings, (socket) => this.#inspect(socket, true));
    this.#tls.on("tlsClientError", (_, socket) => socket.destroy());
  }

  /** Returns the port. */
  async open(): Promise<number> {
    await once(this.#listener.listen(this.options.port ?? 0, this.options.host), "listening");
    return (this.#listener.address() as AddressInfo).port;
  }

  /** Connections that have been handed on stay. */
  close(): void {
    this.#listener.close();
    for (const { socket } of this.#opening.values()) socket.destroy();
  }

  #admit(socket: Socket): void {
    const ends = endsOf(socket);
    const deadline = setTimeout(() => socket.destroy(), this.#openingMs).unref();
    this.#opening.set(ends, { socket, deadline });
    socket.on("close", () => {
      clearTimeout(deadline);
      if (this.#opening.get(ends)?.socket === socket) this.#opening.delete(ends);
    });
    this.#inspect(socket, false);
  }

  /** Looks at the bytes with which a connection opens, and puts them back. */
  #inspect(socket: Socket, isEncrypted: boolean): void {
    const ends = endsOf(socket);
    let opening = Buffer.alloc(0);
    const look = (): void => {
      opening = Buffer.concat([opening, (socket.read() as Buffer | null) ?? Buffer.alloc(0)]);
      const wantsTls = !isEncrypted && opening[0] === TLS_HANDSHAKE;
      const settings = settingsIn(opening);
      if (!wantsTls && !settings) return;
      socket.off("readable", look);
      if (wantsTls && !this.#tls) return void socket.end(PLAIN_GREETING).resume();
      socket.unshift(opening);
      if (wantsTls) return void this.#tls!.emit("connection", socket);
      clearTimeout(this.#opening.get(ends)?.deadline);
      this.#opening.delete(ends);
      this.serve(socket, { isBulk: settings!.includes(BULK_SETTING), isEncrypted });
    };
    socket.on("error", () => {}).on("readable", look);
  }
}

const endsOf = ({ localAddress, remoteAddress, remotePort }: Socket): string =>
  `${localAddress} ${remoteAddress} ${remotePort}`;

/** The identifiers in a client's first frame, once that has come. */
function settingsIn(opening: Buffer): number[] | undefined {
  if (opening.length < SETTINGS_START) return undefined;
  const length = Math.min(opening.readUIntBE(24, 3), MAX_SETTINGS_BYTES);
  if (opening.length < SETTINGS_START + length) return undefined;
  return Array.from({ length: Math.floor(length / 6) }, (_, i) => opening.readUInt16BE(SETTINGS_START + 6 * i));
}
