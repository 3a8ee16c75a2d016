// Either end of an HTTP/2 connection, with as much of the protocol as gRPC uses. Node's own cuts all data into frames of 16 KiB, and
// allocates and copies each. Here a tensor is one frame, which the system reads from its memory and writes into a message's.

import type { Socket } from "node:net";
import { Deferred } from "../../util/index.js";
import type { Address } from "../address.js";
import {
  decodeSettings,
  decodeUInt31,
  DEFAULT_FRAME_BYTES,
  DEFAULT_WINDOW_BYTES,
  encodeFrameHeader,
  encodeSettings,
  encodeWord,
  ErrorCode,
  Flag,
  type FrameHeader,
  FrameType,
  MAX_FRAME_BYTES,
  PREFACE,
  readFrames,
  readPreface,
  Setting,
} from "./frames.js";
import { createHeaderDecoder, type Headers } from "./headers.js";
import { type Parser, skip, SocketReader } from "./socket-reader.js";
import { Http2Stream, WINDOW_BYTES } from "./stream.js";

/** Per connection. Each communicator keeps up to four open. */
export const MAX_STREAMS = 4096;

/** What a server is taken to allow until it has said, which is the least that the protocol recommends. */
const INITIAL_STREAMS = 100;
const MAX_STREAM_ID = 2 ** 31 - 1;
/** Streams bound the memory in flight, so the connection's own window only has to stay open. */
const CONNECTION_WINDOW_BYTES = 1 << 30;
/** A peer that asks for answers and reads none would otherwise fill this process's memory with them. */
const MAX_UNSENT_FRAMES = 8 * MAX_STREAMS;
/** How long a peer has to read what was sent before `close`. */
const CLOSE_MS = 1000;
const EMPTY = new Uint8Array();

/** It must give the stream a handler. */
type OnStream = (stream: Http2Stream, headers: Headers) => void;

export class Http2Connection {
  /** Resolves when the peer's settings have come, and rejects if the connection ends first. */
  readonly ready = new Deferred<void>();
  readonly closed = new Deferred<void>();
  /** The peer's settings. */
  readonly peer = { windowBytes: DEFAULT_WINDOW_BYTES, frameBytes: DEFAULT_FRAME_BYTES, streams: INITIAL_STREAMS };
  /** The bytes that the peer lets all streams together send. */
  sendWindow = DEFAULT_WINDOW_BYTES;
  /** Called for each answer to `ping`. */
  onPong?: () => void;
  readonly #socket: Socket;
  readonly #streams = new Map<number, Http2Stream>();
  readonly #decodeHeaders = createHeaderDecoder();
  #lastStreamId = -1;
  #received = 0;
  #unsentFrames = 0;
  #isConnecting = false;
  #hasSettings = false;
  #isCorked = false;
  /** Whether it takes no more streams, and closes after its last. */
  #isDraining = false;
  #isClosed = false;

  /** A server takes a bulk connection past its grpc-js server. Streams may be opened at once. */
  static connect(address: Address, isBulk: boolean): Http2Connection {
    const connection = new Http2Connection((reader) => reader.connect(address));
    const socket = connection.#socket;
    // Calls carry the token, so nothing goes out until the server's certificate has been verified.
    connection.#isConnecting = true;
    socket.cork();
    socket.once(address.credentials?.tls ? "secureConnect" : "connect", () => {
      connection.#isConnecting = false;
      socket.uncork();
    });
    socket.write(PREFACE);
    connection.#sendSettings([Setting.ENABLE_PUSH, 0], ...(isBulk ? [[Setting.BULK, 1] as const] : []));
    return connection;
  }

  static accept(socket: Socket, onStream: OnStream): Http2Connection {
    const connection = new Http2Connection((reader) => reader.adopt(socket), onStream);
    connection.#sendSettings([Setting.MAX_CONCURRENT_STREAMS, MAX_STREAMS]);
    return connection;
  }

  private constructor(
    openSocket: (reader: SocketReader) => Socket,
    private readonly onStream?: OnStream,
  ) {
    this.#socket = openSocket(new SocketReader(this.#parse())).setNoDelay();
    this.#socket.on("error", (error) => this.destroy(error));
    this.#socket.on("end", () => this.destroy()).on("close", () => this.destroy());
  }

  get isServer(): boolean {
    return this.onStream !== undefined;
  }

  get canOpenStream(): boolean {
    return !this.#isClosed && !this.#isDraining && this.#streams.size < this.peer.streams;
  }

  /** The caller must give the stream a handler, and send its headers, at once. */
  openStream(): Http2Stream {
    this.#isDraining = this.#lastStreamId + 2 === MAX_STREAM_ID;
    return this.#addStream(this.#lastStreamId + 2);
  }

  forget(streamId: number): void {
    this.#streams.delete(streamId);
    if (this.#isDraining && this.#streams.size === 0) this.close();
  }

  ping(): void {
    this.send(FrameType.PING, 0, 0, new Uint8Array(8));
  }

  /** Sends a frame that flow control does not count. */
  send(type: number, flags: number, streamId: number, payload: Uint8Array = EMPTY): void {
    if (++this.#unsentFrames > MAX_UNSENT_FRAMES) return this.destroy(new Error("the peer reads nothing"));
    const frame = Buffer.concat([encodeFrameHeader({ length: payload.length, type, flags, streamId }), payload]);
    this.#write([frame], () => this.#unsentFrames--);
  }

  sendHeaders(streamId: number, block: Buffer, flags = 0): void {
    for (let at = 0; at < block.length; at += DEFAULT_FRAME_BYTES) {
      const part = block.subarray(at, at + DEFAULT_FRAME_BYTES);
      const end = at + part.length === block.length ? Flag.END_HEADERS : 0;
      if (at === 0) this.send(FrameType.HEADERS, flags | end, streamId, part);
      else this.send(FrameType.CONTINUATION, end, streamId, part);
    }
  }

  /** The `length` of the parts must fit the windows and one frame. They are in use until `onSent`. */
  sendData(streamId: number, parts: readonly Uint8Array[], length: number, onSent?: () => void): void {
    this.sendWindow -= length;
    this.#write([encodeFrameHeader({ length, type: FrameType.DATA, flags: 0, streamId }), ...parts], onSent);
  }

  /** Ends its streams at once, and the socket when the peer has had what was sent. */
  close(): void {
    const socket = this.#socket;
    if (this.#isConnecting) return this.destroy();
    if (!this.#end()) return;
    socket.end(() => socket.unref());
    setTimeout(() => socket.destroy(), CLOSE_MS).unref();
  }

  destroy(error?: Error): void {
    this.#end(error);
    this.#socket.destroy();
  }

  /** Returns false if it has ended before. */
  #end(error?: Error): boolean {
    if (this.#isClosed) return false;
    this.#isClosed = true;
    this.ready.reject(error ?? new Error("the connection closed"));
    this.closed.resolve();
    for (const stream of this.#streams.values()) stream.close(error);
    return true;
  }

  /** All that is written in one turn of the event loop goes out in one system call. */
  #write(parts: readonly Uint8Array[], onSent?: () => void): void {
    const socket = this.#socket;
    if (this.#isClosed) return onSent?.();
    if (!this.#isCorked) {
      this.#isCorked = true;
      socket.cork();
      process.nextTick(() => {
        this.#isCorked = false;
        socket.uncork();
      });
    }
    for (const [i, part] of parts.entries()) socket.write(part, i === parts.length - 1 ? onSent : undefined);
  }

  #sendSettings(...own: (readonly [number, number])[]): void {
    const settings = encodeSettings([
      [Setting.INITIAL_WINDOW_SIZE, WINDOW_BYTES],
      [Setting.MAX_FRAME_SIZE, MAX_FRAME_BYTES],
      ...own,
    ]);
    this.send(FrameType.SETTINGS, 0, 0, settings);
    this.send(FrameType.WINDOW_UPDATE, 0, 0, encodeWord(CONNECTION_WINDOW_BYTES));
  }

  #addStream(id: number): Http2Stream {
    const stream = new Http2Stream(this, (this.#lastStreamId = id));
    this.#streams.set(id, stream);
    return stream;
  }

  *#parse(): Parser {
    try {
      if (this.isServer) yield* readPreface();
      yield* readFrames({
        readData: (header, count) => this.#readData(header, count),
        onFrame: (header, payload) => this.#isClosed || this.#onFrame(header, payload),
      });
    } catch (error) {
      this.destroy(new Error(`the peer does not speak HTTP/2: ${(error as Error).message}`));
    }
  }

  /** Frames may still come for a stream that this side has closed. */
  *#readData({ length, flags, streamId }: FrameHeader, count: number): Parser {
    if ((this.#received += length) >= CONNECTION_WINDOW_BYTES / 2) {
      this.send(FrameType.WINDOW_UPDATE, 0, 0, encodeWord(this.#received));
      this.#received = 0;
    }
    const stream = this.#streams.get(streamId);
    stream?.onData(length);
    yield* stream ? stream.handler.readData(count) : skip(count);
    if (flags & Flag.END_STREAM) stream?.onPeerEnd();
  }

  /** A payload that is too short throws as it is read. Frames of other types are ignored, as the protocol asks. */
  #onFrame({ type, flags, streamId }: FrameHeader, payload: Buffer): void {
    const stream = this.#streams.get(streamId);
    switch (type) {
      case FrameType.HEADERS:
        this.#onHeaders(streamId, this.#decodeHeaders(payload));
        if (flags & Flag.END_STREAM) this.#streams.get(streamId)?.onPeerEnd();
        return;
      case FrameType.RST_STREAM:
        return stream?.close(new Error(`the call was reset, with HTTP/2's code ${payload.readUInt32BE()}`));
      case FrameType.SETTINGS:
        if (!(flags & Flag.ACK)) this.#onSettings(decodeSettings(payload));
        return;
      case FrameType.PING:
        return flags & Flag.ACK ? this.onPong?.() : this.send(FrameType.PING, Flag.ACK, 0, payload.subarray(0, 8));
      case FrameType.WINDOW_UPDATE:
        return this.#onWindowUpdate(streamId, decodeUInt31(payload));
      case FrameType.GOAWAY:
        return this.#onGoAway(decodeUInt31(payload));
      case FrameType.PUSH_PROMISE:
      case FrameType.CONTINUATION:
        throw new Error(`a frame of type ${type} is out of place`);
    }
  }

  #onHeaders(streamId: number, headers: Headers): void {
    if (!this.onStream || streamId <= this.#lastStreamId)
      return this.#streams.get(streamId)?.handler.onHeaders(headers);
    if (streamId % 2 === 0) throw new Error("a client's stream has an even number");
    if (this.#streams.size < MAX_STREAMS) return this.onStream(this.#addStream(streamId), headers);
    this.#lastStreamId = streamId;
    this.send(FrameType.RST_STREAM, 0, streamId, encodeWord(ErrorCode.REFUSED_STREAM));
  }

  #onSettings(settings: ReadonlyMap<number, number>): void {
    const { peer } = this;
    const growth = (settings.get(Setting.INITIAL_WINDOW_SIZE) ?? peer.windowBytes) - peer.windowBytes;
    peer.windowBytes += growth;
    peer.frameBytes = Math.max(DEFAULT_FRAME_BYTES, settings.get(Setting.MAX_FRAME_SIZE) ?? peer.frameBytes);
    peer.streams = settings.get(Setting.MAX_CONCURRENT_STREAMS) ?? (this.#hasSettings ? peer.streams : Infinity);
    this.#hasSettings = true;
    this.send(FrameType.SETTINGS, Flag.ACK, 0);
    this.ready.resolve();
    for (const stream of this.#streams.values()) {
      stream.sendWindow += growth;
      stream.flush();
    }
  }

  #onWindowUpdate(streamId: number, increment: number): void {
    const stream = this.#streams.get(streamId);
    if (streamId === 0) this.sendWindow += increment;
    else if (stream) stream.sendWindow += increment;
    for (const freed of streamId === 0 ? this.#streams.values() : [stream]) freed?.flush();
  }

  /** A server has not begun the streams past `lastStreamId`, and finishes the others. */
  #onGoAway(lastStreamId: number): void {
    if (this.isServer) return;
    this.#isDraining = true;
    for (const stream of this.#streams.values()) if (stream.id > lastStreamId) stream.close();
    if (this.#streams.size === 0) this.close();
  }
}
