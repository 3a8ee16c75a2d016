// TLS and the token on each kind of listener, and the limits on a connection.
import { once } from "node:events";
import { connect as connectHttp2 } from "node:http2";
import { connect as connectTcp } from "node:net";
import { connect as connectTls } from "node:tls";
import { credentials as channel, makeClientConstructor, Metadata } from "@grpc/grpc-js";
import { describe, expect, onTestFinished, test } from "vitest";
import { Communicator, createUniqueId } from "../../dist/collective/api.js";
import { services } from "../../dist/proto/index.js";
import { runCall, connect, Http2Transport, listen, unary, Stream, ThreadTransport } from "../../dist/rpc/index.js";
import { credentials, job, other, token } from "../support/credentials.js";

const { ParameterServer, Rendezvous } = services();
const UNAUTHENTICATED = 16;

/** `begun` has an entry for each call that reached its handler. */
async function serve(handshakeSeconds?: number) {
  const begun: unknown[] = [];
  const echo = unary(async ({ terms }: any) => ({ totals: terms }));
  const AllReduce = (call: any) => (begun.push(call), echo(call));
  const Register = (call: any) => call.write({ missing: [7] }, () => call.end());
  const options = { handshakeSeconds, open: [{ service: Rendezvous, grpcHandlers: { Register } }] };
  const listener = await listen(
    { host: "127.0.0.1", port: 0, credentials },
    ParameterServer,
    {},
    { AllReduce },
    options,
  );
  onTestFinished(() => listener.close());
  return { address: listener.address, begun };
}

test("a stock client needs only TLS and a bearer token", async () => {
  const { address, begun } = await serve();
  const client: any = new (makeClientConstructor(ParameterServer, ""))(
    `127.0.0.1:${address.port}`,
    channel.createSsl(Buffer.from(job.cert)),
    { "grpc.ssl_target_name_override": "scull", "grpc.enable_http_proxy": 0 },
  );
  onTestFinished(() => client.close());
  const sum = (authorization?: string) =>
    new Promise((done) => {
      const metadata = new Metadata();
      if (authorization) metadata.set("authorization", authorization);
      client.allReduce({ terms: [3] }, metadata, (error: any, reply: any) => done(error?.code ?? reply.totals));
    });
  for (const wrong of [undefined, token, `Basic ${token}`, `Bearer ${token}x`, `Bearer ${token.slice(0, -1)}`])
    expect(await sum(wrong)).toBe(UNAUTHENTICATED);
  expect(begun).toEqual([]);
  expect([await sum(`Bearer ${token}`), await sum(`bearer ${token}`)]).toEqual([[3], [3]]);
});

test.for([{ tls: credentials.tls }, undefined])("an open service needs no token, nor TLS: %#", async (given) => {
  const client: any = connect({ ...(await serve()).address, credentials: given }, Rendezvous);
  onTestFinished(() => client.close());
  expect(await client.register({}).toArray()).toMatchObject([{ missing: [7] }]);
});

describe.for([Http2Transport, ThreadTransport])("transport %#", (Kind) => {
  function transport() {
    const made = new Kind();
    onTestFinished(() => made.close());
    return made;
  }
  async function sum(address: any) {
    let totals;
    const { path, requestSerialize, responseDeserialize } = ParameterServer.AllReduce;
    const stream = new Stream(transport().call(address, path), requestSerialize, responseDeserialize);
    await runCall(stream, 30, [{ terms: [3] }], (reply) => (totals = reply.totals));
    return totals;
  }
  const strangers = [
    [{ ...credentials, token: `${token}x` }, "the token is wrong"],
    [{ tls: credentials.tls }, "it needs a token"],
    [{ token }, "it needs TLS"],
    [{ tls: { ca: other.cert, name: "scull" }, token }, "its certificate is not trusted"],
    [{ tls: { name: "scull" }, token }, "its certificate is not trusted"],
    [{ tls: { ca: job.cert }, token }, "its certificate is for another name"],
  ] as const;
  const refusal = (cause: string) => ({ code: UNAUTHENTICATED, details: expect.stringContaining(cause) });

  test("a server takes bulk calls only with the credentials", async () => {
    const { address, begun } = await serve();
    for (const [given, cause] of strangers)
      await expect(sum({ ...address, credentials: given })).rejects.toMatchObject(refusal(cause));
    expect(begun).toEqual([]);
    expect(await sum(address)).toEqual([3]);
  });

  test("so does a transport's own port", async () => {
    const [host, paths] = ["127.0.0.1", [] as string[]];
    const port = await transport().listen({ host, credentials }, (path, call) => (paths.push(path), call.end()));
    for (const [given, cause] of strangers)
      await expect(sum({ host, port, credentials: given })).rejects.toMatchObject(refusal(cause));
    await sum({ host, port, credentials });
    expect(paths).toEqual([ParameterServer.AllReduce.path]);

    const plain = await transport().listen({ host }, () => {});
    await expect(sum({ host, port: plain, credentials })).rejects.toMatchObject(refusal("it does not use TLS"));
  });
});

test("a connection that never finishes opening is dropped, and one that has stays", async () => {
  const { host, port } = (await serve(1)).address;
  const trust = { ca: job.cert, servername: "scull", ALPNProtocols: ["h2"] };
  const session = connectHttp2(`https://${host}:${port}`, trust);
  onTestFinished(() => session.destroy());
  expect((await once(session, "remoteSettings"))[0].maxConcurrentStreams).toBe(4096);

  const stalled = [
    connectTcp(port, host),
    connectTcp(port, host),
    connectTcp(port, host),
    connectTls(port, host, trust),
  ];
  stalled[1].write("PRI * HTTP/2.0");
  stalled[2].write(Uint8Array.of(0x16, 3, 1));
  await Promise.all(
    stalled.map(
      (socket) =>
        new Promise((closed) =>
          socket
            .on("error", () => {})
            .on("close", closed)
            .resume(),
        ),
    ),
  );
  expect(await new Promise((answered) => session.ping(answered))).toBe(null);
});

describe("the collective library", () => {
  test("reduces over TLS, on threads too", async () => {
    const all = await Communicator.all(2, { ...credentials, threads: 1, timeout: 30 });
    const data = all.map(({ rank }) => new Float32Array(1 << 21).fill(rank + 1));
    await Promise.all(all.map((one) => one.allReduce(data[one.rank]).finally(() => one.close())));
    expect(data.map((values) => values.every((value) => value === 3))).toEqual([true, true]);
  });

  test("refuses a wrong token, and names a rank that is not trusted", async () => {
    const options = { tls: other, token, threads: 0, timeout: 30 };
    const id = await createUniqueId(options);
    expect(id).not.toContain(token);
    await expect(Communicator.join(id, 1, 2, { ...options, token: `${token}x` })).rejects.toThrow("the token is wrong");
    const all = await Promise.all([
      Communicator.join(id, 0, 2, options),
      Communicator.join(id, 1, 2, { ...options, tls: { ...job, ca: other.cert } }),
    ]);
    const error = await all[0].barrier().catch((thrown) => thrown);
    await Promise.all(all.map((one) => one.abort()));
    expect(error.message).toContain("cannot authenticate with rank 1: its certificate is not trusted");
  });

  test.for([
    [{ token: "short" }, "`token`: expected a token of 16 to 4096 characters, found 5"],
    [{ tls: { ...job, key: other.key } }, "`tls.key` is not the key of `tls.cert`"],
    [{ tls: { ...job, key: Buffer.from(job.key) } }, "tls.key: expected a string"],
    [{ tls: { ca: job.cert } }, "TLS needs both"],
    [{ listen: "192.0.2.1:0", token }, "the token would travel in clear"],
    [{ listen: "192.0.2.1:0", tls: job }, "or protect it with `token`"],
  ])("refuses wrong options: %#", ([options, message]: any) =>
    expect(createUniqueId(options)).rejects.toThrow(message),
  );
});
