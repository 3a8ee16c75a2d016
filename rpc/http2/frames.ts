// HTTP/2's frames (RFC 9113), to and from bytes.

import { type Parser, skip } from "./socket-reader.js";

export const PREFACE = Buffer.from("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n");
export const FRAME_HEADER_BYTES = 9;

export const FrameType = {
  DATA: 0,
  HEADERS: 1,
  RST_STREAM: 3,
  SETTINGS: 4,
  PUSH_PROMISE: 5,
  PING: 6,
  GOAWAY: 7,
  WINDOW_UPDATE: 8,
  CONTINUATION: 9,
} as const;

export const Flag = { END_STREAM: 1, ACK: 1, END_HEADERS: 4, PADDED: 8, PRIORITY: 0x20 } as const;
export const ErrorCode = { NO_ERROR: 0, REFUSED_STREAM: 7, CANCEL: 8 } as const;

export const Setting = {
  ENABLE_PUSH: 2,
  MAX_CONCURRENT_STREAMS: 3,
  INITIAL_WINDOW_SIZE: 4,
  MAX_FRAME_SIZE: 5,
  /** From the experimental range: it marks a bulk connection. Other servers ignore it. */
  BULK: 0xf5c1,
} as const;

/** What holds until the peer's settings have come. */
export const DEFAULT_WINDOW_BYTES = 65_535;
export const DEFAULT_FRAME_BYTES = 1 << 14;

/** A piece of a tensor fits in one DATA frame. */
export const MAX_FRAME_BYTES = 1 << 21;
/** The limit of any other frame, and of a block of headers with its continuations. */
const MAX_CONTROL_BYTES = 1 << 16;
const MAX_CONTINUATIONS = 64;
const PRIORITY_BYTES = 5;

export interface FrameHeader {
  readonly length: number;
  readonly type: number;
  readonly flags: number;
  /** 0 for the connection itself. */
  readonly streamId: number;
}

export interface FrameHandler {
  /** Reads the `count` bytes of data in a DATA frame, whose own length includes any padding. */
  readData(header: FrameHeader, count: number): Parser;
  /** Gets any other frame. A HEADERS frame has its whole block, and nothing else. */
  onFrame(header: FrameHeader, payload: Buffer): void;
}

export function encodeFrameHeader({ length, type, flags, streamId }: FrameHeader): Buffer {
  const bytes = Buffer.allocUnsafe(FRAME_HEADER_BYTES);
  bytes.writeUIntBE(length, 0, 3);
  bytes[3] = type;
  bytes[4] = flags;
  bytes.writeUInt32BE(streamId, 5);
  return bytes;
}

export function encodeWord(value: number): Buffer {
  const bytes = Buffer.allocUnsafe(4);
  bytes.writeUInt32BE(value);
  return bytes;
}

/** A stream's number and a window's increment have 31 bits. */
export const decodeUInt31 = (bytes: Buffer, at = 0): number => bytes.readUInt32BE(at) & 0x7fff_ffff;

export const encodeSettings = (settings: readonly (readonly [id: number, value: number])[]): Buffer =>
  Buffer.concat(settings.flatMap(([id, value]) => [encodeWord(id).subarray(2), encodeWord(value)]));

export function decodeSettings(payload: Buffer): Map<number, number> {
  const settings = new Map<number, number>();
  for (let at = 0; at + 6 <= payload.length; at += 6)
    settings.set(payload.readUInt16BE(at), payload.readUInt32BE(at + 2));
  return settings;
}

export function* readPreface(): Parser {
  if (!PREFACE.equals(yield* readBytes(PREFACE.length))) throw new Error("the preface is wrong");
}

/** Reads frames for ever, or throws at the first that is malformed. */
export function* readFrames(handler: FrameHandler): Parser {
  for (let isFirst = true; ; isFirst = false) {
    const header = yield* readFrameHeader();
    if (isFirst && header.type !== FrameType.SETTINGS) throw new Error("the first frame is not SETTINGS");
    if (header.type === FrameType.DATA) {
      const { count, padding } = yield* readPadLength(header);
      yield* handler.readData(header, count);
      yield* skip(padding);
    } else if (header.type === FrameType.HEADERS) handler.onFrame(header, yield* readHeaderBlock(header));
    else handler.onFrame(header, yield* readBytes(header.length));
  }
}

function* readBytes(count: number): Parser<Buffer> {
  const bytes = Buffer.allocUnsafe(count);
  yield bytes;
  return bytes;
}

function* readFrameHeader(): Parser<FrameHeader> {
  const bytes = yield* readBytes(FRAME_HEADER_BYTES);
  const header = { length: bytes.readUIntBE(0, 3), type: bytes[3], flags: bytes[4], streamId: decodeUInt31(bytes, 5) };
  if (header.length > (header.type === FrameType.DATA ? MAX_FRAME_BYTES : MAX_CONTROL_BYTES))
    throw new Error(`a frame has ${header.length} bytes`);
  return header;
}

/** Returns the bytes that are left of a frame before its padding, and those of the padding. */
function* readPadLength({ length, flags }: FrameHeader): Parser<{ count: number; padding: number }> {
  if (!(flags & Flag.PADDED)) return { count: length, padding: 0 };
  const [padding] = yield* readBytes(1);
  if (padding >= length) throw new Error("a frame is shorter than its padding");
  return { count: length - 1 - padding, padding };
}

function* readHeaderBlock(first: FrameHeader): Parser<Buffer> {
  const { count, padding } = yield* readPadLength(first);
  let block = (yield* readBytes(count)).subarray(first.flags & Flag.PRIORITY ? PRIORITY_BYTES : 0);
  yield* skip(padding);
  for (let last = first, continuations = 0; !(last.flags & Flag.END_HEADERS); continuations++) {
    last = yield* readFrameHeader();
    if (last.type !== FrameType.CONTINUATION || last.streamId !== first.streamId)
      throw new Error("a block of headers is cut short");
    if (block.length + last.length > MAX_CONTROL_BYTES || continuations === MAX_CONTINUATIONS)
      throw new Error("a block of headers is too long");
    block = Buffer.concat([block, yield* readBytes(last.length)]);
  }
  return block;
}
