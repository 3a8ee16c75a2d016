// A listening port. It takes each connection through TLS and as far as HTTP/2's first frame, within limits, and then
// passes it to a server.

import { once } from "node:events";
import { type AddressInfo, createServer, type Socket } from "node:net";
import { createServer as createTlsServer } from "node:tls";
import type { Address } from "./address.js";
import { decodeSettings, encodeFrameHeader, FRAME_HEADER_BYTES, FrameType, PREFACE, Setting } from "./http2/frames.js";

/** Per port. A trainer makes three to each server, and a job has up to 1024 trainers. */
const MAX_CONNECTIONS = 4096;
export const HANDSHAKE_SECONDS = 30;

/** The first byte of a connection that uses TLS. */
const TLS_HANDSHAKE = 0x16;
/** An empty SETTINGS frame, from which a caller that expects TLS learns that there is none. */
const EMPTY_SETTINGS = encodeFrameHeader({ length: 0, type: FrameType.SETTINGS, flags: 0, streamId: 0 });
/** Where the payload of a client's first frame begins. */
const SETTINGS_START = PREFACE.length + FRAME_HEADER_BYTES;
const MAX_SETTINGS_BYTES = 256;

/** By default, a listener takes every address and a free port. */
export interface ListenerOptions extends Partial<Address> {
  /** The time limit for a connection's TLS handshake and HTTP/2 preface. */
  readonly handshakeSeconds?: number;
}

export interface Listener {
  /** The address, with the port that the system chose if 0 was asked for. */
  readonly address: Address;
  close(): void;
}

/** `serve` owns the connections that it gets, also those that lack a required TLS, so that it can refuse their calls. */
export async function openListener(
  { host, port = 0, credentials, handshakeSeconds = HANDSHAKE_SECONDS }: ListenerOptions,
  serve: (socket: Socket, kind: { isBulk: boolean; isEncrypted: boolean }) => void,
): Promise<Listener> {
  const handshakeTimeout = handshakeSeconds * 1000;
  /** The connections that `serve` has not yet got, by `connectionKey`. */
  const pending = new Map<string, { socket: Socket; deadline: NodeJS.Timeout }>();
  const { tls } = credentials ?? {};
  const tlsServer = tls && createTlsServer({ cert: tls.cert, key: tls.key, ALPNProtocols: ["h2"], handshakeTimeout });
  tlsServer?.on("secureConnection", (socket) => peek(socket, true));
  tlsServer?.on("tlsClientError", (_, socket) => socket.destroy());

  /** Reads the bytes with which a connection opens, and puts them back. */
  function peek(socket: Socket, isEncrypted: boolean): void {
    const key = connectionKey(socket);
    let opening = Buffer.alloc(0);
    const onReadable = (): void => {
      opening = Buffer.concat([opening, (socket.read() as Buffer | null) ?? Buffer.alloc(0)]);
      const wantsTls = !isEncrypted && opening[0] === TLS_HANDSHAKE;
      const settings = parseSettings(opening);
      if (!wantsTls && !settings) return;
      socket.off("readable", onReadable);
      if (wantsTls && !tlsServer) return void socket.end(EMPTY_SETTINGS).resume();
      socket.unshift(opening);
      if (wantsTls) return void tlsServer!.emit("connection", socket);
      clearTimeout(pending.get(key)?.deadline);
      pending.delete(key);
      serve(socket, { isBulk: settings!.has(Setting.BULK), isEncrypted });
    };
    socket.on("error", () => {}).on("readable", onReadable);
  }

  const server = createServer((socket) => {
    const key = connectionKey(socket);
    const deadline = setTimeout(() => socket.destroy(), handshakeTimeout).unref();
    pending.set(key, { socket, deadline });
    socket.on("close", () => {
      clearTimeout(deadline);
      if (pending.get(key)?.socket === socket) pending.delete(key);
    });
    peek(socket, false);
  });
  server.maxConnections = MAX_CONNECTIONS;
  await once(server.listen(port, host), "listening");
  const bound = server.address() as AddressInfo;
  return {
    address: { host: host ?? bound.address, port: bound.port, ...(credentials && { credentials }) },
    close() {
      server.close();
      for (const { socket } of pending.values()) socket.destroy();
    },
  };
}

/** A TLS socket has the same key as the TCP socket beneath it. */
const connectionKey = ({ localAddress, remoteAddress, remotePort }: Socket): string =>
  `${localAddress} ${remoteAddress} ${remotePort}`;

/** Returns the settings in a client's first frame, once all of it has come. */
function parseSettings(opening: Buffer): Map<number, number> | undefined {
  if (opening.length < SETTINGS_START) return undefined;
  const length = Math.min(opening.readUIntBE(PREFACE.length, 3), MAX_SETTINGS_BYTES);
  if (opening.length < SETTINGS_START + length) return undefined;
  return decodeSettings(opening.subarray(SETTINGS_START, SETTINGS_START + length));
}
