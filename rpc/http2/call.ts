// A gRPC call on an HTTP/2 stream: its headers, its messages and its status.

import { unescape } from "node:querystring";
import { type Address, formatAddress } from "../address.js";
import { allocateMessage, releaseMessage } from "../message-pool.js";
import { callMetadata } from "../metadata.js";
import { MAX_MESSAGE_BYTES, type RawCall } from "../raw-call.js";
import { CANCELLED, Code, type Status, StatusError } from "../status.js";
import { tlsFailure } from "../tls.js";
import { encodeHeaders, type Headers } from "./headers.js";
import { type Parser, skip } from "./socket-reader.js";
import type { Http2Stream, StreamHandler } from "./stream.js";

/** A message's prefix: a flag for compression, and the length. */
const PREFIX_BYTES = 5;
/** Past this many unread bytes the stream's window stays shut, which holds the sender back. */
const BACKLOG_BYTES = 1 << 20;
const OK: Status = { code: Code.OK, details: "" };
const CONTENT = { "content-type": "application/grpc" };

export function requestHeaders(address: Address, path: string): Buffer {
  const target = { ":scheme": address.credentials?.tls ? "https" : "http", ":authority": formatAddress(address) };
  return encodeHeaders({
    ":method": "POST",
    ...target,
    ":path": path,
    te: "trailers",
    ...CONTENT,
    ...callMetadata(address),
  });
}

/** grpc-js reads the message with decodeURI, which would leave an escaped comma as it is. */
const encodeTrailers = ({ code, details }: Status): Buffer =>
  encodeHeaders({ "grpc-status": String(code), "grpc-message": encodeURI(details.toWellFormed()) });

let responseHeaders: Buffer | undefined;
let okTrailers: Buffer | undefined;

export class Http2Call implements RawCall, StreamHandler {
  readonly #isServer: boolean;
  readonly #prefix = Buffer.alloc(PREFIX_BYTES);
  /** The prefix or the message that is coming, and how much of it has. */
  #partial: Uint8Array = this.#prefix;
  #filled = 0;
  readonly #unread: Uint8Array[] = [];
  #backlog = 0;
  /** The messages that `read` has returned, and that are still valid. */
  readonly #lent: Uint8Array[] = [];
  /** The status in the server's headers or trailers. */
  #givenStatus?: Status;
  /** Set once no more messages will be taken. */
  #finalStatus?: Status;
  #hasResponded = false;
  #wakeReader?: () => void;

  /** A client gives its `request`'s headers. */
  constructor(
    private readonly stream: Http2Stream,
    request?: Buffer,
  ) {
    this.#isServer = !request;
    stream.handler = this;
    if (request) stream.sendHeaders(request);
  }

  write(parts: readonly Uint8Array[]): Promise<void> {
    const prefix = Buffer.allocUnsafe(PREFIX_BYTES);
    const length = parts.reduce((sum, part) => sum + part.length, 0);
    prefix[0] = 0;
    prefix.writeUInt32BE(length, 1);
    this.#respond();
    return this.stream.write([prefix, ...parts.filter((part) => part.length > 0)]);
  }

  /** The last `stillInUse` messages stay valid. */
  async read(stillInUse = 0): Promise<Uint8Array | undefined> {
    while (this.#lent.length > stillInUse) releaseMessage(this.#lent.shift()!);
    while (this.#unread.length === 0) {
      if (this.#finalStatus?.code === Code.OK) return undefined;
      if (this.#finalStatus) throw new StatusError(this.#finalStatus.code, this.#finalStatus.details);
      await new Promise<void>((wake) => (this.#wakeReader = wake));
    }
    const message = this.#unread.shift()!;
    this.#lent.push(message);
    this.#backlog -= PREFIX_BYTES + message.length;
    this.#openWindow();
    return message;
  }

  end(status = OK): void {
    if (!this.#isServer) return this.stream.end();
    // Work that a failed handler has begun may still be reading its request.
    if (status.code !== Code.OK) this.#lent.length = 0;
    // Whatever else the client sends is dropped, so that its writes end and it comes to read the status.
    this.#abandon(status);
    this.#openWindow();
    this.#respond();
    this.stream.end(status.code === Code.OK ? (okTrailers ??= encodeTrailers(OK)) : encodeTrailers(status));
  }

  cancel(): void {
    this.#abandon(CANCELLED);
    this.stream.reset();
  }

  onHeaders({ "grpc-status": code, "grpc-message": text = "" }: Partial<Headers>): void {
    if (code !== undefined) this.#givenStatus = { code: Number(code), details: unescape(text) };
  }

  *readData(count: number): Parser {
    while (count > 0 && !this.#finalStatus) {
      const part = this.#partial.subarray(this.#filled, this.#filled + count);
      yield part;
      count -= part.length;
      this.#filled += part.length;
      while (this.#filled === this.#partial.length && !this.#finalStatus) this.#onFilled();
    }
    yield* skip(count);
    this.#openWindow();
  }

  onEnd(): void {
    const status = this.#isServer ? OK : this.#givenStatus;
    const isCut = status?.code === Code.OK && (this.#partial !== this.#prefix || this.#filled > 0);
    if (status) this.#finish(isCut ? { code: Code.INTERNAL, details: "a message is cut short" } : status);
  }

  onClose(error?: Error): void {
    const lost = { code: Code.UNAVAILABLE, details: error?.message ?? "the connection closed" };
    this.#finish((error && tlsFailure(error)) ?? lost);
  }

  /** Moves on from a prefix to its message, or from a message to the next prefix. */
  #onFilled(): void {
    const whole = this.#partial;
    this.#filled = 0;
    if (whole !== this.#prefix) {
      this.#partial = this.#prefix;
      this.#unread.push(whole);
      this.#backlog += PREFIX_BYTES + whole.length;
      return this.#wakeReader?.();
    }
    const length = this.#prefix.readUInt32BE(1);
    if (whole[0] !== 0) return this.#finish({ code: Code.UNIMPLEMENTED, details: "a message is compressed" });
    if (length > MAX_MESSAGE_BYTES) {
      const details = `a message has ${length} bytes, past ${MAX_MESSAGE_BYTES}`;
      return this.#finish({ code: Code.RESOURCE_EXHAUSTED, details });
    }
    this.#partial = allocateMessage(length);
  }

  #openWindow(): void {
    if (this.#backlog <= BACKLOG_BYTES) this.stream.openWindow();
  }

  /** A server's headers go with its first message or its status, which saves a packet. */
  #respond(): void {
    if (!this.#isServer || this.#hasResponded) return;
    this.#hasResponded = true;
    this.stream.sendHeaders((responseHeaders ??= encodeHeaders({ ":status": "200", ...CONTENT })));
  }

  #finish(status: Status): void {
    this.#finalStatus ??= status;
    this.#wakeReader?.();
  }

  /** Releases the messages, but for one that is still coming, which the system may be about to write to. */
  #abandon(status: Status): void {
    // A call that has lost messages must not seem to have ended well.
    if (this.#unread.length > 0) this.#finalStatus = status;
    for (const message of [...this.#lent.splice(0), ...this.#unread.splice(0)]) releaseMessage(message);
    this.#backlog = 0;
    this.#finish(status);
  }
}
