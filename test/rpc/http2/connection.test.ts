// Our HTTP/2 against Node's, in both roles, and against bytes that break its rules.
import { once } from "node:events";
import * as http2 from "node:http2";
import { connect as connectTcp, createServer as createTcpServer } from "node:net";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { Random } from "../../../dist/compute/index.js";
import { encodeFrameHeader, Flag, FrameType, PREFACE } from "../../../dist/rpc/http2/frames.js";
import { encodeHeaders } from "../../../dist/rpc/http2/headers.js";
import { WINDOW_BYTES } from "../../../dist/rpc/http2/stream.js";
import { Code, Http2Transport, MAX_MESSAGE_BYTES, ThreadTransport } from "../../../dist/rpc/index.js";
import { importing, startChild } from "../../support/child.js";

const host = "127.0.0.1";
/** Around each size at which memory, frames or reads are handled differently. */
const SIZES = [0, 1, 7, 2 ** 14 - 5, 2 ** 14, 2 ** 15 + 3, 2 ** 16 + 1, 2 ** 20, 2 ** 20 + 4097, 5 * 2 ** 20 + 1, 3];
const messages = SIZES.map((size, i) => Buffer.alloc(size, `message ${i} of ${size} bytes.`));

function framed(message: Uint8Array, length = message.length, flag = 0) {
  const prefix = Buffer.of(flag, 0, 0, 0, 0);
  prefix.writeUInt32BE(length, 1);
  return Buffer.concat([prefix, message]);
}

function open(Kind: any = Http2Transport) {
  const transport = new Kind();
  onTestFinished(() => transport.close());
  return transport;
}

async function echo(_path: string, call: any) {
  try {
    for (let message; (message = await call.read());) await call.write([message]);
    call.end();
  } catch (status) {
    call.end(status);
  }
}

/** Sends the messages, each in two parts, while it reads the replies. */
async function exchange(call: any, sent: Buffer[] = messages) {
  const send = async () => {
    for (const message of sent) await call.write([message.subarray(0, 2), message.subarray(2)]);
    call.end();
  };
  const replies: Buffer[] = [];
  const receive = async () => {
    for (let reply; (reply = await call.read());) {
      expect((reply.byteOffset + reply.length) % 8).toBe(0);
      replies.push(Buffer.from(reply));
    }
  };
  await Promise.all([send(), receive()]);
  return replies;
}

const isSame = (found: Buffer[], wanted = messages) =>
  found.length === wanted.length && found.every((bytes, i) => bytes.equals(wanted[i]));

async function listenOn(server: any) {
  onTestFinished(() => void server.close());
  await once(server.listen(0, host), "listening");
  return { host, port: server.address().port };
}

function nodeServer(options = {}, serve = (stream: any, _headers: any): unknown => stream.pipe(stream)) {
  const server = http2.createServer(options).on("stream", (stream: any, headers) => {
    stream.respond({ ":status": 200 }, { waitForTrailers: true });
    stream.on("error", () => {}).on("wantTrailers", () => stream.sendTrailers({ "grpc-status": 0 }));
    serve(stream, headers);
  });
  return listenOn(server);
}

function nodeClient(port: number, options = {}) {
  const session = http2.connect(`http://${host}:${port}`, options).on("error", () => {});
  onTestFinished(() => session.destroy());
  return session;
}

async function nodeCall(session: any, body: Buffer, headers = {}) {
  const stream = session.request({ ":method": "POST", ":path": "/echo", ...headers });
  const trailers = once(stream, "trailers");
  stream.end(body);
  const reply = Buffer.concat(await stream.toArray());
  return { reply, trailers: (await trailers)[0] };
}

const NODE_OPTIONS = {
  "its defaults": {},
  "padding and a small window": {
    paddingStrategy: http2.constants.PADDING_STRATEGY_MAX,
    settings: { initialWindowSize: 20_000 },
  },
  "no header table and large frames": { settings: { headerTableSize: 0, maxFrameSize: 2 ** 24 - 1 } },
};

describe.for(Object.entries(NODE_OPTIONS))("Node's HTTP/2 with %s", ([, options]) => {
  test("serves our calls", async () => {
    const address = await nodeServer(options);
    const transport = open();
    await transport.waitForReady(address);
    const replies = await Promise.all([0, 1].map(() => exchange(transport.call(address, "/echo"))));
    expect(replies.map((found) => isSame(found))).toEqual([true, true]);
  });

  test("calls our server, with headers that are indexed or continued", async () => {
    const session = nodeClient(await open().listen({ host }, echo), options);
    await once(session, "remoteSettings");
    const body = Buffer.concat(messages.map((message) => framed(message)));
    for (const headers of [{ note: "again" }, { note: "again" }, { long: "\\^".repeat(15_000) }]) {
      const { reply, trailers } = await nodeCall(session, body, headers);
      expect([reply.equals(body), trailers["grpc-status"]]).toEqual([true, "0"]);
    }
  });
});

describe.for([Http2Transport, ThreadTransport])("transport %#", (Kind) => {
  test("messages keep their bytes however the network cuts them", async () => {
    const port = await open(Kind).listen({ host }, echo);
    const random = new Random(1);
    async function relay(from: any, to: any) {
      for await (const chunk of from)
        for (let at = 0, size; at < chunk.length; at += size) {
          size = Math.ceil(2 ** (17 * random.uniform()));
          await new Promise((sent) => to.write(chunk.subarray(at, at + size), () => setImmediate(sent)));
        }
    }
    const proxy = createTcpServer({ noDelay: true }, (near) => {
      const far = connectTcp({ port, host, noDelay: true });
      void Promise.all([relay(near, far), relay(far, near)]).catch(() => {});
    });
    const [address, client] = [await listenOn(proxy), open(Kind)];
    const replies = await Promise.all([0, 1, 2].map(() => exchange(client.call(address, "/echo"))));
    expect(replies.map((found) => isSame(found))).toEqual([true, true, true]);
  });

  test("a receiver that does not read holds its sender back, and no other call", async () => {
    const held: any[] = [];
    const port = await open(Kind).listen({ host }, (path, call) =>
      path === "/echo" ? echo(path, call) : held.push(call),
    );
    const client = open(Kind);
    const call = client.call({ host, port }, "/held");
    const pieces = Array.from({ length: 32 }, (_, i) => Buffer.alloc(2 ** 20, i));
    let written = 0;
    const sent = (async () => {
      for (const piece of pieces) await call.write([piece]).then(() => written++);
      call.end();
    })();
    expect(isSame(await exchange(client.call({ host, port }, "/echo")))).toBe(true);
    expect(written * 2 ** 20).toBeLessThanOrEqual(2 * WINDOW_BYTES);
    for (const piece of pieces) expect(piece.equals(await held[0].read())).toBe(true);
    await sent;
    expect(await held[0].read()).toBe(undefined);
  });

  test("a status reaches a client that is still writing, with its text", async () => {
    const refusal = { code: Code.FAILED_PRECONDITION, details: `100%, 隐藏层 ${"é".repeat(3000)}` };
    const port = await open(Kind).listen({ host }, (_, call) => call.end(refusal));
    const call = open(Kind).call({ host, port }, "/refused");
    for (let i = 0; i < 4; i++) await call.write([Buffer.alloc(WINDOW_BYTES)]);
    await expect(call.read()).rejects.toMatchObject(refusal);
  });

  test("calls that have ended or been cancelled leave their messages' memory to the next", async () => {
    const marks = new Set<number>();
    /** A message of this size leaves the end of its buffer unused. */
    const message = Buffer.alloc(3 << 17);
    function mark({ buffer }: Uint8Array) {
      const word = new Uint32Array(buffer, buffer.byteLength - 4);
      marks.add((word[0] ||= marks.size + 1));
    }
    const port = await open(Kind).listen({ host }, async (_, call) => {
      mark(await call.read());
      await call.write([message]);
      call.end();
    });
    const client = open(Kind);
    for (let i = 0; i < 40; i++) {
      const call = client.call({ host, port }, "/once");
      await call.write([message]);
      mark(await call.read());
      call.cancel();
    }
    expect(marks.size).toBeLessThanOrEqual(4);
  });

  test("a call that is cancelled with messages unread fails, and does not seem whole", async () => {
    const port = await open().listen({ host }, echo);
    const client = open(Kind);
    const call = client.call({ host, port }, "/echo");
    for (const text of ["a", "b", "c", "d"]) await call.write([Buffer.from(text)]);
    call.end();
    await call.read();
    await exchange(client.call({ host, port }, "/echo"), messages.slice(0, 2));
    call.cancel();
    await expect(call.read()).rejects.toMatchObject({ code: Code.CANCELLED });
  });
});

test.for([
  [framed(Buffer.alloc(3), 4), Code.INTERNAL, "a message is cut short"],
  [Buffer.alloc(3), Code.INTERNAL, "a message is cut short"],
  [framed(Buffer.alloc(3), 3, 1), Code.UNIMPLEMENTED, "a message is compressed"],
  [framed(Buffer.alloc(3), MAX_MESSAGE_BYTES + 1), Code.RESOURCE_EXHAUSTED, "past 16777216"],
] as const)("a malformed message fails its call alone: %#", async ([body, code, cause]) => {
  const session = nodeClient(await open().listen({ host }, echo));
  const { trailers } = await nodeCall(session, body);
  expect([Number(trailers["grpc-status"]), decodeURI(trailers["grpc-message"])]).toEqual([
    code,
    expect.stringContaining(cause),
  ]);
  expect((await nodeCall(session, framed(messages[2]))).reply).toEqual(framed(messages[2]));
});

test("calls past a server's limit of streams take another connection", async () => {
  const sessions = new Set();
  const address = await nodeServer({ settings: { maxConcurrentStreams: 2 } }, (stream) => {
    sessions.add(stream.session);
    stream.pipe(stream);
  });
  const transport = open();
  await transport.waitForReady(address);
  const few = messages.slice(0, 3);
  const replies = await Promise.all([0, 1, 2].map(() => exchange(transport.call(address, "/echo"), few)));
  expect([replies.every((found) => isSame(found, few)), sessions.size]).toEqual([true, 2]);
});

test("calls that are made before a server has given its limit keep within the usual one", async () => {
  const address = await nodeServer({ settings: { maxConcurrentStreams: 100 } });
  const transport = open();
  const calls = Array.from({ length: 150 }, () => exchange(transport.call(address, "/echo"), [messages[2]]));
  expect((await Promise.all(calls)).every((found) => isSame(found, [messages[2]]))).toBe(true);
});

test("a write that the socket still holds does not end with a cancel, so its memory is not reused", async () => {
  const server = startChild(`
    const transport = new (${importing("rpc/index")}).Http2Transport();
    let [calls, wrong] = [0, 0];
    console.log(await transport.listen({ host: "${host}" }, async (path, call) => {
      if (path === "/report") return console.log(JSON.stringify({ calls, wrong }));
      if (calls++ === 0) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 500);
      if ((await call.read().catch(() => {}))?.includes(2)) wrong++;
    }));`);
  const address = { host, port: Number(await server.line()) };
  const transport = open();
  await transport.waitForReady(address);
  const writes = Array.from({ length: 32 }, async () => {
    const call = transport.call(address, "/cancelled");
    const message = Buffer.alloc(2 ** 20, 1);
    const written = call.write([message]);
    call.cancel();
    await written;
    message.fill(2);
  });
  await Promise.all(writes);
  transport.call(address, "/report");
  expect(JSON.parse((await server.line())!)).toEqual({ calls: 32, wrong: 0 });
});

test("a program that survives an uncaught exception gets no wrong message", async () => {
  const port = await open().listen({ host }, async (_, call) => {
    for (let i = 0; i < 50; i++) await call.write([Buffer.alloc(300_000, i)]);
    call.end();
  });
  const client = startChild(`
    process.on("uncaughtException", () => {});
    const call = new (${importing("rpc/index")}).Http2Transport().call({ host: "${host}", port: ${port} }, "/many");
    try {
      for (let i = 0, message; (message = await call.read()); i++) {
        if (!Buffer.alloc(300_000, i).equals(message)) console.log("a wrong message");
        process.nextTick(() => { throw new Error("the program's own"); });
      }
      console.log("all messages");
    } catch (error) {
      console.log(error.message);
    }`);
  expect(await client.line()).toMatch(/^all messages|^an uncaught exception broke off a read: .*the program's own/);
});

test("a server that goes away finishes its calls, and later ones connect again", async () => {
  const sessions = new Set();
  const address = await nodeServer({}, (stream) => {
    sessions.add(stream.session);
    stream.session.close();
    stream.pipe(stream);
  });
  const transport = open();
  for (let i = 0; i < 2; i++) expect(isSame(await exchange(transport.call(address, "/echo")))).toBe(true);
  expect(sessions.size).toBe(2);
});

test("a call that is reset, or that ends with no status, is lost", async () => {
  const server = http2.createServer().on("stream", (stream: any, headers) => {
    if (headers[":path"] === "/reset") stream.on("error", () => {}).close(http2.constants.NGHTTP2_INTERNAL_ERROR);
    else stream.respond({ ":status": 503 }, { endStream: true });
  });
  const address = await listenOn(server);
  for (const path of ["/reset", "/proxy"])
    await expect(open().call(address, path).read()).rejects.toMatchObject({ code: Code.UNAVAILABLE });
});

test("a server of another protocol is named as such", async () => {
  const server = createTcpServer((socket) =>
    socket
      .on("error", () => {})
      .resume()
      .write("HTTP/1.1 400 Bad Request\r\n\r\n"),
  );
  await expect(
    open()
      .call(await listenOn(server), "/echo")
      .read(),
  ).rejects.toThrow("does not speak HTTP/2");
});

describe("a client that breaks the protocol", () => {
  const frame = (type: number, flags: number, streamId: number, payload = Buffer.alloc(0), length = payload.length) =>
    Buffer.concat([encodeFrameHeader({ length, type, flags, streamId }), payload]);
  const opening = Buffer.concat([PREFACE, frame(FrameType.SETTINGS, 0, 0)]);
  const headers = (streamId: number, flags: number = Flag.END_HEADERS, path = "/echo") =>
    frame(FrameType.HEADERS, flags, streamId, encodeHeaders({ ":path": path }));
  const ping = frame(FrameType.PING, 0, 0, Buffer.alloc(8));

  function send(port: number, ...parts: Buffer[]) {
    const socket = connectTcp(port, host).on("error", () => {});
    onTestFinished(() => void socket.destroy());
    socket.write(Buffer.concat(parts));
    return socket;
  }
  const closing = (socket: any) => new Promise((closed) => socket.on("close", closed).resume());
  const isServing = async (port: number) =>
    isSame(await exchange(open().call({ host, port }, "/echo"), [messages[2]]), [messages[2]]);

  test.for(
    Object.entries({
      "a wrong preface": [Buffer.alloc(PREFACE.length), frame(FrameType.SETTINGS, 0, 0)],
      "no settings": [PREFACE, ping],
      "a frame that is too long": [opening, frame(FrameType.DATA, 0, 1, undefined, 2 ** 24 - 1)],
      "more padding than frame": [opening, frame(FrameType.DATA, Flag.PADDED, 1, Buffer.of(9, 0))],
      "an even stream": [opening, headers(2)],
      "an index past the table": [opening, frame(FrameType.HEADERS, Flag.END_HEADERS, 1, Buffer.of(0xf0))],
      "headers that are cut short": [opening, headers(1, 0), ping],
      "endless continuations": [opening, headers(1, 0), ...Array(99).fill(frame(FrameType.CONTINUATION, 0, 1))],
      "a short window update": [opening, frame(FrameType.WINDOW_UPDATE, 0, 0, Buffer.of(1))],
      "data past the window": [
        opening,
        headers(1, Flag.END_HEADERS, "/unread"),
        ...Array(9).fill(frame(FrameType.DATA, 0, 1, framed(messages[7]))),
      ],
    }),
  )("with %s is dropped", async ([, parts]) => {
    const port = await open().listen({ host }, (path, call) => path === "/echo" && echo(path, call));
    await closing(send(port, ...parts));
    expect(await isServing(port)).toBe(true);
  });

  test("and reads no answers is dropped", async () => {
    const port = await open().listen({ host }, echo);
    const socket = send(port, opening);
    const pings = Buffer.concat(Array(2 ** 16).fill(ping));
    while (!socket.destroyed) await new Promise((sent) => socket.write(pings, sent));
    expect(await isServing(port)).toBe(true);
  });

  test("with more streams than it may has the others refused", async () => {
    let calls = 0;
    const port = await open().listen({ host }, () => calls++);
    const socket = send(port, opening, ...Array.from({ length: 4100 }, (_, i) => headers(2 * i + 1)));
    const refusal = frame(FrameType.RST_STREAM, 0, 2 * 4099 + 1, Buffer.of(0, 0, 0, 7));
    let answers = Buffer.alloc(0);
    socket.on("data", (chunk) => (answers = Buffer.concat([answers, chunk])));
    await vi.waitUntil(() => answers.includes(refusal), 30_000);
    expect(calls).toBe(4096);
  });

  test("with any byte changed does no harm", async () => {
    const port = await open().listen({ host }, echo);
    const random = new Random(2);
    const valid = Buffer.concat([
      opening,
      headers(1),
      ping,
      frame(FrameType.DATA, Flag.END_STREAM, 1, framed(messages[2])),
    ]);
    for (let at = PREFACE.length; at < valid.length; at++) {
      const changed = [0, 1, 2].map(() => Buffer.from(valid.with(at, Math.floor(256 * random.uniform()))));
      await Promise.all(changed.map((bytes) => closing(send(port, bytes).end())));
    }
    expect(await isServing(port)).toBe(true);
  });
});
