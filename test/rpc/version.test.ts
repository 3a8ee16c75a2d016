// Processes of unlike versions refuse one another, on each kind of connection.
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { promisify } from "node:util";
import { Client, credentials, Metadata, Server, ServerCredentials } from "@grpc/grpc-js";
import { describe, expect, onTestFinished, test } from "vitest";
import { Communicator, createUniqueId } from "../../dist/collective/api.js";
import { Endpoint } from "../../dist/collective/endpoint.js";
import { UsageError } from "../../dist/files/index.js";
import { services } from "../../dist/proto/index.js";
import { connect, formatAddress, Http2Transport, openStream, ThreadTransport } from "../../dist/rpc/index.js";
import { serveHere } from "../pserver/support.js";
import { Workspace } from "../support/cli.js";
import { heartFiles, trainHere } from "../support/runs.js";

const { version } = JSON.parse(readFileSync(new URL("../../package.json", import.meta.url), "utf8"));
const { ParameterServer, Rank, Rendezvous } = services();
const RULE = "all processes of a job must run the same version";
const MISMATCH = { code: 9, details: `it runs scull ${version}, and the caller 0.0.1; ${RULE}` };
const unknown = (path: string) => ({
  code: 9,
  details: `it runs scull ${version}, and does not serve ${path}; ${RULE}`,
});
const work = new Workspace(heartFiles);

/** Sends an empty request from a stock client, and returns the call's status. */
function callAs(theirs: string | undefined, target: string, path: string) {
  const client = new Client(target, credentials.createInsecure(), { "grpc.enable_http_proxy": 0 });
  const metadata = new Metadata();
  if (theirs) metadata.set("scull-version", theirs);
  const same = (bytes: Buffer) => bytes;
  const call = client.makeBidiStreamRequest(path, same, same, metadata).on("error", () => {});
  call.end(Buffer.alloc(0)).resume();
  return new Promise((resolve) => call.on("status", resolve)).finally(() => client.close());
}

/** A server with only these methods of the rendezvous. */
async function stockServer(handlers?: object) {
  const server = new Server();
  if (handlers) server.addService(Rendezvous, { ...handlers });
  const port = await promisify(server.bindAsync.bind(server))("127.0.0.1:0", ServerCredentials.createInsecure());
  onTestFinished(() => server.forceShutdown());
  return { host: "127.0.0.1", port };
}

test("a server refuses another version and unknown methods, serves status to all, and then trains", async () => {
  const server = await serveHere();
  const target = formatAddress(server.address);
  for (const { path } of Object.values<any>(ParameterServer))
    expect(await callAs("0.0.1", target, path)).toMatchObject(path.endsWith("/Status") ? { code: 0 } : MISMATCH);
  expect(await callAs(undefined, target, "/grpc.health.v1.Health/Check")).toMatchObject({ code: 0 });
  expect(await callAs(undefined, target, "/other.Service/Method")).toMatchObject({ code: 12 });

  const path = "/scull.v1.ParameterServer/Unheard";
  expect(await callAs(undefined, target, path)).toMatchObject(unknown(path));
  const bulk = new Http2Transport();
  onTestFinished(() => bulk.close());
  await expect(bulk.call(server.address, path).read()).rejects.toMatchObject(unknown(path));
  await expect(bulk.call(server.address, "/other.Service/Method").read()).rejects.toThrow(
    "call the server's main port",
  );

  const events = await trainHere(work, "trained", { job: "linear.yaml", join: { rank: 0, servers: [server.address] } });
  expect(events.at(-1)).toMatchObject({ event: "done" });
});

test("so do a rendezvous and a rank, on its threads too", async () => {
  const id = await createUniqueId({ timeout: 30 });
  const endpoint = new Endpoint({ host: "127.0.0.1" }, 1, "token");
  onTestFinished(() => endpoint.close());
  await endpoint.listen();
  const ranks = endpoint.ports.map((port) => [`127.0.0.1:${port}`, Rank.Transfer.path]);
  for (const [target, path] of [[id.split("/")[0], Rendezvous.Register.path], ...ranks]) {
    expect(await callAs("0.0.1", target, path)).toMatchObject(MISMATCH);
    expect(await callAs(undefined, target, `${path}Not`)).toMatchObject(unknown(`${path}Not`));
  }
  await (await Communicator.join(id, 0, 1)).close();
});

test("every kind of client sends its version", async () => {
  const seen: unknown[] = [];
  const address = await stockServer({
    Register: (call: any) => (seen.push(...call.metadata.get("scull-version")), call.end()),
  });
  const client: any = connect(address, Rendezvous);
  await once(client.register({}).resume(), "end").finally(() => client.close());
  for (const transport of [new Http2Transport(), new ThreadTransport()]) {
    onTestFinished(() => transport.close());
    const stream = openStream(transport, address, Rendezvous.Register);
    await stream.write({});
    stream.rawCall.end();
    await stream.read();
  }
  expect(seen).toEqual([version, version, version]);
});

describe("a server that lacks the method is taken for another version", () => {
  const refusal = new RegExp(`refused: it does not answer as scull ${version} does .*${RULE}`);

  test("by a trainer, which does not try to recover", async () => {
    const join = { rank: 0, servers: [await stockServer()] };
    const error = await trainHere(work, "refused", { job: "linear.yaml", join }).catch((thrown) => thrown);
    expect(error).toBeInstanceOf(UsageError);
    expect(error.message).toMatch(refusal);
  });

  test("by a rank", async () => {
    await expect(Communicator.join(`${formatAddress(await stockServer())}/token`, 0, 2)).rejects.toThrow(refusal);
  });
});
