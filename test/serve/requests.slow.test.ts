// `scull serve` on a model of numbers and ids: its answers over HTTP and gRPC, its refusals, its protection and its end.
import { execFile } from "node:child_process";
import { once } from "node:events";
import { request as httpRequest } from "node:http";
import { request as httpsRequest } from "node:https";
import { connect } from "node:net";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { promisify } from "node:util";
import { credentials, makeClientConstructor } from "@grpc/grpc-js";
import { beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { inferenceDefinitions } from "../../dist/proto/index.js";
import { people, peopleFiles } from "../api/serving/support.js";
import { hasSignals, Workspace } from "../support/cli.js";
import { credentialFiles, other, token } from "../support/credentials.js";
import { refusalOf } from "../support/here.js";
import { describeWithGrpcurl } from "../support/programs.js";
import { trainHere } from "../support/runs.js";
import { askTogether, byName, predicted, type Server, startServer, tensor } from "./support.js";

const work = new Workspace({ ...peopleFiles, ...credentialFiles });
const INFER = "/v2/models/run/infer";
let server: Server;
let secure: Server;
let expected: any[];

beforeAll(async () => {
  await trainHere(work, "run", { job: "people.json" });
  [server, secure, expected] = await Promise.all([
    startServer(work, "run"),
    startServer(work, "run --name people --tls-cert other.crt --tls-key other.key --token-file token"),
    predicted(work, "run people.csv"),
  ]);
});

const failure = (status: number, cause: string) => [status, { error: expect.stringContaining(cause) }];
/** With the ids as bare numbers, which a double cannot hold. */
const bare = (value: unknown): string => JSON.stringify(value).replaceAll(/"(\d{19})"/g, "$1");
const column = (name: string, rows: any[]): any[] => rows.map((row) => row[name]);
const some = people.slice(1, 4);
const outputsOfSome = (): number[] => expected.slice(1, 4).flatMap(({ output }) => output);

describe("/predict", () => {
  test("answers a row or a list as the command does, with 64-bit ids whole", async () => {
    expect(await server.ask("/predict", bare(people[1]))).toEqual([200, expected[1]]);
    expect(await server.ask("/predict", bare(people), { "content-type": "application/json" })).toEqual([200, expected]);
    expect(await server.ask("/predict", [])).toEqual([200, []]);
    const stranger = { ...people[1], user: String(2n ** 63n + 5n) };
    expect((await server.ask("/predict", bare(stranger)))[1].unknown).toEqual(["keys"]);
  });

  test("answers a list of many batches in order", async () => {
    const times = <T>(list: T[]): T[] => Array<T[]>(30).fill(list).flat();
    expect(await server.ask("/predict", times(people))).toEqual([200, times(expected)]);
  });

  test("joins concurrent requests into a batch", async () => {
    const before = await server.metric("batch_rows_count");
    expect(await askTogether(server, "/predict", people)).toEqual(expected.map((answer) => [200, answer]));
    expect((await server.metric("batch_rows_count")) - before).toBeLessThan(5);
  });

  test("fails only the requests that have a bad row, and numbers it within them", async () => {
    const bad = { ...people[0], age: "old" };
    expect(await askTogether(server, "/predict", [people[0], [people[1], bad], people[2], null, people[3]])).toEqual([
      [200, expected[0]],
      failure(400, 'row 2, column "age"'),
      [200, expected[2]],
      failure(400, "row 1: expected an object"),
      [200, expected[3]],
    ]);
  });
});

test("/score gives each candidate the shared columns", async () => {
  const { user, age } = people[1];
  const candidates = people.map(({ city, hours }) => ({ city, hours }));
  const whole = await server.ask(
    "/predict",
    candidates.map((candidate) => ({ user, age, ...candidate })),
  );
  expect(whole[1][1]).toEqual(expected[1]);
  expect(await server.ask("/score", bare({ shared: { user, age }, candidates }))).toEqual(whole);
});

test.for([
  ["/predict", "{", 400, "not JSON"],
  ["/predict", { age: 1 }, 400, "hours"],
  ["/predict", "[".repeat(100), 400, "nested at most"],
  ["/predict", Array(10_001).fill({}), 413, "at most 10,000 rows"],
  ["/predict?top=3", people[1], 400, "candidates"],
  ["/predict?top=many", people[1], 400, "top: expected a number"],
  ["/predict?tpo=3", people[1], 400, 'no option "tpo"'],
  ["/score", { candidates: [] }, 400, "shared: expected"],
  ["/score", { shared: {}, candidates: [1] }, 400, "row 1: expected"],
  ["/score", { shared: { a: "x".repeat(1e5) }, candidates: Array(1000).fill({}) }, 413, "shared columns"],
  ["/other", {}, 404, "POST /predict"],
  ["/v2/models/%zz/infer", {}, 400, "%zz"],
  ["/v2/models/other/infer", {}, 404, 'this server has "run"'],
  ["/v2/models/run/versions/77/infer", {}, 404, 'no version "77"'],
  [INFER, {}, 400, "inputs: expected a list"],
  [INFER, { inputs: [{}] }, 400, "inputs.0.name"],
  [INFER, { inputs: [tensor("age", "constructor", [1])] }, 400, "a datatype"],
  [INFER, { inputs: [], outputs: [{ name: "x" }] }, 400, "the model has output, label, unknown"],
] as const)("refusal %#, at %s, names its cause", async ([path, body, status, cause]) => {
  expect(await server.ask(path, body)).toEqual(failure(status, cause));
});

test("a body that is too large is refused before it is sent", async () => {
  const request = httpRequest(`http://${server.address}/predict`, {
    method: "POST",
    headers: { "content-length": 4 * 2 ** 20 + 1 },
  });
  request.flushHeaders();
  const [response] = await once(request, "response");
  expect([response.statusCode, await json(response)]).toEqual(failure(413, "at most 4"));
  request.destroy();
  expect(await server.metric('requests_total{protocol="http",status="too_large"}')).toBeGreaterThan(0);
});

describe("the Open Inference Protocol over HTTP", () => {
  const inputs = [
    tensor("age", "INT32", column("age", some)),
    tensor(
      "hours",
      "FP32",
      column("hours", some).map((hours) => [hours]),
      [3, 1],
    ),
    tensor("city", "BYTES", column("city", some)),
    tensor("user", "UINT64", column("user", some)),
  ];

  test("describes the server and the model", async () => {
    expect(await server.ask("/v2/health/live")).toEqual([200, { live: true }]);
    expect(await server.ask("/v2/health/ready")).toEqual([200, { ready: true }]);
    expect(await server.ask("/v2")).toMatchObject([200, { name: "scull", extensions: ["binary_tensor_data"] }]);
    const [, model] = await server.ask("/v2/models/run");
    expect(column("name", model.inputs)).toEqual(["age", "hours", "city", "user"]);
    expect(model.outputs[0]).toEqual({ name: "output", datatype: "FP32", shape: [-1, 2] });
    const ready = await server.ask(`/v2/models/run/versions/${model.versions[0]}/ready`);
    expect(ready).toEqual([200, { name: "run", ready: true }]);
  });

  test("takes a tensor for each column", async () => {
    const [status, answer] = await server.ask(INFER, bare({ id: "mine", inputs }));
    expect([status, answer]).toMatchObject([200, { model_name: "run", id: "mine" }]);
    expect(answer.outputs).toEqual([
      tensor("output", "FP32", outputsOfSome(), [3, 2]),
      tensor("label", "BYTES", column("label", expected.slice(1, 4))),
      tensor("unknown", "BYTES", ["[]", "[]", "[]"]),
    ]);
  });

  test("takes and gives binary tensors", async () => {
    const user = { ...inputs[3], data: undefined, parameters: { binary_data_size: 24 } };
    const outputs = [{ name: "label" }, { name: "output", parameters: { binary_data: true } }];
    const head = Buffer.from(JSON.stringify({ inputs: inputs.with(3, user as any), outputs }));
    const ids = Buffer.from(BigUint64Array.from(column("user", some), BigInt).buffer);
    const headers = { "Inference-Header-Content-Length": String(head.length) };
    const body = Buffer.concat([head, ids]);
    const response = await fetch(`http://${server.address}${INFER}`, { method: "POST", body, headers });
    const [bytes, split] = [await response.arrayBuffer(), Number(response.headers.get(Object.keys(headers)[0]))];
    expect(byName(JSON.parse(Buffer.from(bytes, 0, split).toString()).outputs)).toMatchObject({
      label: { data: column("label", expected.slice(1, 4)) },
      output: { parameters: { binary_data_size: 24 } },
    });
    expect(new Float32Array(bytes.slice(split))).toEqual(Float32Array.from(outputsOfSome()));
    expect(await server.ask(INFER, body.subarray(0, -1), headers)).toEqual(failure(400, "24 bytes after the JSON"));
  });
});

describeWithGrpcurl("grpcurl", () => {
  const PROTO = ["-import-path", join(import.meta.dirname, "../../proto"), "-proto", "inference.proto"];
  const base64 = (bytes: any): string => Buffer.from(bytes).toString("base64");
  /** Gives the reply, or the text of a failure. */
  const call = ({ address }: Server, method: string, request: object, flags = ["-plaintext"]) =>
    new Promise<any>((resolve) => {
      const name = method.includes("/") ? method : `inference.GRPCInferenceService/${method}`;
      const args = [...flags, "-d", JSON.stringify(request), address, name];
      execFile(process.env.SCULL_TEST_GRPCURL!, args, { timeout: 30_000 }, (error, stdout, stderr) =>
        resolve(error ? stderr : JSON.parse(stdout)),
      );
    });
  const inputs = [
    { name: "age", datatype: "INT32", shape: [3], contents: { int_contents: column("age", some) } },
    { name: "hours", datatype: "FP32", shape: [3, 1], contents: { fp32_contents: column("hours", some) } },
    { name: "city", datatype: "BYTES", shape: [3], contents: { bytes_contents: column("city", some).map(base64) } },
    { name: "user", datatype: "UINT64", shape: [3], contents: { uint64_contents: column("user", some) } },
  ];

  test("gets predictions at the same address, by reflection", async () => {
    const { id, outputs } = await call(server, "ModelInfer", { model_name: "run", id: "mine", inputs });
    expect([id, outputs[0].name, outputs[0].shape]).toEqual(["mine", "output", ["3", "2"]]);
    const [[values], [labels]] = outputs.map(({ contents }: any) => Object.values(contents));
    expect(Float32Array.from(values)).toEqual(Float32Array.from(outputsOfSome()));
    expect(labels).toEqual(column("label", expected.slice(1, 4)).map(base64));
  });

  test("gets raw contents for raw contents", async () => {
    const raw = [
      Int32Array.from(column("age", some)).buffer,
      Float32Array.from(column("hours", some)).buffer,
      column("city", some)
        .map((city) => `\x04\0\0\0${city}`)
        .join(""),
      BigUint64Array.from(column("user", some), BigInt).buffer,
    ];
    const request = {
      model_name: "run",
      inputs: inputs.map((input) => ({ ...input, contents: undefined })),
      outputs: [{ name: "output" }],
      raw_input_contents: raw.map(base64),
    };
    const { rawOutputContents } = await call(server, "ModelInfer", request, ["-plaintext", ...PROTO]);
    expect(rawOutputContents).toEqual([base64(Float32Array.from(outputsOfSome()).buffer)]);
    expect(await call(server, "ModelInfer", { ...request, inputs })).toMatch(/InvalidArgument.*found both/s);
  });

  test("gets metadata, health and the causes of refusals", async () => {
    expect((await call(server, "ModelMetadata", { name: "run" })).outputs[0].shape).toEqual(["-1", "2"]);
    expect(await call(server, "ModelReady", { name: "run" })).toEqual({ ready: true });
    expect(await call(server, "grpc.health.v1.Health/Check", {})).toEqual({ status: "SERVING" });
    expect(await call(server, "ModelInfer", { model_name: "other" })).toContain("NotFound");
    const parameters = { top: { int64_param: 3 } };
    expect(await call(server, "ModelInfer", { model_name: "run", inputs, parameters })).toMatch(
      /InvalidArgument.*candidates/s,
    );
  });

  test("needs TLS and the token where the server has them, but for health", async () => {
    const tls = ["-cacert", work.path("other.crt"), ...PROTO];
    const request = { model_name: "people", inputs };
    expect(await call(secure, "ServerReady", {}, tls)).toEqual({ ready: true });
    expect(await call(secure, "ModelInfer", request, tls)).toContain("Unauthenticated");
    const reply = await call(secure, "ModelInfer", request, [...tls, "-H", `authorization: Bearer ${token}`]);
    expect(reply.outputs[0].shape).toEqual(["3", "2"]);
  });
});

describe("protection", () => {
  test("over HTTPS, all but health and metrics needs the token", async () => {
    async function statusOf(path: string, given?: string, body?: object) {
      const headers = given ? { authorization: `Bearer ${given}` } : {};
      const options = { ca: other.cert, method: body ? "POST" : "GET", headers, ALPNProtocols: ["h2", "http/1.1"] };
      const [response] = await once(
        httpsRequest(`https://${secure.address}${path}`, options).end(JSON.stringify(body)),
        "response",
      );
      return response.resume().statusCode;
    }
    expect(await statusOf("/predict", token, people[1])).toBe(200);
    for (const given of [undefined, `${token}x`]) {
      for (const path of ["/predict", "/score", "/v2/models/people/infer"])
        expect(await statusOf(path, given, {})).toBe(401);
      for (const path of ["/", "/v2", "/v2/models/people"]) expect(await statusOf(path, given)).toBe(401);
    }
    for (const path of ["/healthz", "/v2/health/ready", "/metrics"]) expect(await statusOf(path)).toBe(200);
    await expect(secure.ask("/predict", people[1], { authorization: `Bearer ${token}` })).rejects.toThrow(
      "fetch failed",
    );
  });

  test.for([
    ["run --listen 0.0.0.0:0", "give --insecure"],
    ["run --listen 0.0.0.0:0 --token-file token", "in clear"],
    ["run --listen 127.0.0.1:0 --seen people.csv", "--seen needs --candidates"],
    ["nowhere --listen 127.0.0.1:0", "nowhere"],
  ])("serve %s is refused", async ([line, cause]) => {
    expect(await refusalOf(work, `serve ${line}`)).toContain(cause);
  });
});

test.runIf(hasSignals)("it sheds load past its limit, and at SIGTERM finishes the requests under way", async () => {
  const small = await startServer(work, "run --max-waiting-rows 2 --drain-delay 2");
  expect(await askTogether(small, "/predict", people.slice(0, 3))).toEqual([
    [200, expected[0]],
    [200, expected[1]],
    failure(503, "overloaded: 2 rows are waiting"),
  ]);

  // An idle gRPC caller must not hold up the end.
  const Client = makeClientConstructor(inferenceDefinitions()["inference.GRPCInferenceService"] as any, "");
  const client = new Client(small.address, credentials.createInsecure(), { "grpc.enable_http_proxy": 0 });
  onTestFinished(() => client.close());
  const askReady = () => promisify(client.ServerReady.bind(client))({});
  expect(await askReady()).toEqual({ ready: true });
  const port = Number(small.address.split(":")[1]);
  const silent = connect(port, "127.0.0.1").resume();
  const body = JSON.stringify(people[1]);
  const headers = { "content-length": body.length, expect: "100-continue" };
  const slow = httpRequest(`http://${small.address}/predict`, { method: "POST", headers });
  await once(slow, "continue");
  small.command.signalGroup("SIGTERM");
  await small.command.event("note");
  expect(await Promise.all([small.ask("/v2/health/ready"), small.ask("/predict", people[2]), askReady()])).toEqual([
    [503, { ready: false }],
    [200, expected[2]],
    { ready: false },
  ]);
  await once(silent, "close");
  await expect(once(connect(port, "127.0.0.1"), "connect")).rejects.toThrow("ECONNREFUSED");
  const [response] = await once(slow.end(body), "response");
  expect([response.headers.connection, await json(response)]).toEqual(["close", expected[1]]);
  await small.command.succeeds();
  expect(column("event", small.command.events)).toEqual(["listening", "note", "stopped"]);
});
