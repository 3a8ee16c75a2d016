// The HTTP server and its routes: /predict, /score, the Open Inference Protocol, health and metrics.

import type { Server } from "node:http";
import { type FastifyError, type FastifyInstance, type FastifyReply, type FastifyRequest, fastify } from "fastify";
import { type Prediction, UsageError } from "../api/index.js";
import { checkCall } from "../rpc/index.js";
import { formatBytes } from "../util/index.js";
import { failureOf, quote, RequestError, STATUSES } from "./errors.js";
import type { TransportOptions } from "./grpc.js";
import { parseJson } from "./json.js";
import { RECEIVE_TIMEOUT_MS } from "./limits.js";
import { OPTION_NAMES, parseOptions } from "./options.js";
import { inferFromBody, JSON_LENGTH_HEADER } from "./protocol/rest.js";
import { modelMetadata, serverMetadata } from "./protocol/service.js";
import { candidateRows, isListOfRows } from "./rows.js";
import type { ServedModel } from "./served-model.js";

/** Longer than the 60 s for which common load balancers keep an idle connection, so that they close it first. */
const KEEP_ALIVE_MS = 72_000;
const JSON_TYPE = "application/json; charset=utf-8";
const EMPTY = Buffer.alloc(0);

/** A server that is ready to listen. */
export async function createHttpServer(served: ServedModel, options: TransportOptions): Promise<Server> {
  const { credentials, maxBodyBytes, timeoutMs } = options;
  const { tls } = credentials ?? {};
  const timeouts = { requestTimeout: RECEIVE_TIMEOUT_MS, connectionsCheckingInterval: RECEIVE_TIMEOUT_MS / 10 };
  // A client that offers both gets HTTP/1.1, so that HTTP/2 always means gRPC.
  const ALPNProtocols = ["http/1.1", "h2"];
  const app = fastify({
    ...(tls
      ? { https: { ...timeouts, cert: tls.cert, key: tls.key, ALPNProtocols, handshakeTimeout: RECEIVE_TIMEOUT_MS } }
      : { http: timeouts }),
    bodyLimit: maxBodyBytes,
    requestTimeout: RECEIVE_TIMEOUT_MS,
    keepAliveTimeout: KEEP_ALIVE_MS,
    connectionTimeout: RECEIVE_TIMEOUT_MS + timeoutMs,
    frameworkErrors: ({ message }, _request, reply: FastifyReply) => void reply.code(400).send({ error: message }),
  }) as unknown as FastifyInstance;

  // `curl -d` calls its body a form, and Triton's client gives it no type.
  app.removeAllContentTypeParsers();
  app.addContentTypeParser("*", { parseAs: "buffer" }, (_request, body, done) => done(null, body));
  app.addHook("onSend", (_request, reply, payload, done) => {
    if (!served.isReady) reply.header("connection", "close");
    done(null, payload);
  });
  app.setNotFoundHandler(({ method, url }) => {
    throw new RequestError("not_found", `there is no ${method} ${quote(url)}; predictions are at POST /predict`);
  });
  app.setErrorHandler((thrown: FastifyError, { method, is404 }, reply) => {
    const error = explain(thrown, maxBodyBytes);
    const failure = failureOf(error);
    if (method === "POST" && !is404) served.reportFailure("http", error);
    if (failure === "overloaded") reply.header("retry-after", "1");
    if (failure === "unauthenticated") reply.header("www-authenticate", "Bearer");
    return reply.code(STATUSES[failure].http).send({ error: error.message });
  });

  addOpenRoutes(app, served);
  await app.register(async (guarded) => {
    // This runs before the body is read.
    guarded.addHook("onRequest", ({ method, headers }, _reply, done) => {
      const { authorization, "content-encoding": encoding = "identity" } = headers;
      const refusal = checkCall(credentials, true, "", { authorization });
      if (refusal) throw new RequestError("unauthenticated", `the server refuses the request: ${refusal.details}`);
      if (encoding !== "identity") throw new UsageError(`expected a body with no encoding, found ${quote(encoding)}`);
      if (method === "POST") served.batcher.checkRoom();
      done();
    });
    addRowRoutes(guarded, served);
    addProtocolRoutes(guarded, served);
  });
  await app.ready();
  return app.server;
}

/** Puts the library's own refusals in the server's terms. */
function explain(error: FastifyError, maxBodyBytes: number): Error {
  if (error.statusCode === 413)
    return new RequestError("too_large", `expected a body of at most ${formatBytes(maxBodyBytes)}`);
  return (error.statusCode ?? 500) < 500 ? new UsageError(error.message) : error;
}

const bodyOf = ({ body }: FastifyRequest): Buffer => (body as Buffer | undefined) ?? EMPTY;

const readiness = ({ isReady }: ServedModel, reply: FastifyReply, more?: object): FastifyReply =>
  reply.code(isReady ? 200 : 503).send({ ...more, ready: isReady });

/** These need no token. */
function addOpenRoutes(app: FastifyInstance, served: ServedModel): void {
  for (const path of ["/healthz", "/v2/health/live"]) app.get(path, () => ({ live: true }));
  app.get("/v2/health/ready", (_, reply) => readiness(served, reply));
  app.get("/metrics", (_, reply) => {
    const { metrics, model, isReady, batcher } = served;
    reply.type(metrics.contentType);
    return metrics.scrape({ step: model.step, isReady, waitingRows: batcher.waitingRows });
  });
}

function addRowRoutes(app: FastifyInstance, served: ServedModel): void {
  const { name, model, metrics } = served;
  async function predict(request: FastifyRequest, rows: readonly object[], startMs: number): Promise<Prediction[]> {
    const query = request.query as Record<string, unknown>;
    const other = Object.keys(query).find((key) => !OPTION_NAMES.includes(key));
    if (other !== undefined)
      throw new UsageError(`there is no option ${quote(other)}; there are ${OPTION_NAMES.join(", ")}`);
    const predictions = await served.predict({
      rows,
      options: parseOptions(query),
      bytes: bodyOf(request).length,
      isCancelled: () => request.socket.destroyed,
    });
    metrics.countAnswer("http", startMs);
    return predictions;
  }

  app.get("/", () => ({ name, step: model.step, columns: model.columns, classes: model.classes, heads: model.heads }));
  app.post("/predict", async (request) => {
    const startMs = performance.now();
    const body = parseJson(bodyOf(request));
    if (isListOfRows(body, model.columns)) return predict(request, body, startMs);
    return (await predict(request, [body as object], startMs))[0];
  });
  app.post("/score", (request) => {
    if (served.searches)
      throw new UsageError(
        "this server searches its own --candidates, so send the query to /predict; one without that flag scores pairs",
      );
    const startMs = performance.now();
    return predict(request, candidateRows(parseJson(bodyOf(request))), startMs);
  });
}

function addProtocolRoutes(app: FastifyInstance, served: ServedModel): void {
  const checkPath = ({ params }: FastifyRequest): void => {
    const { name, version } = params as { name: string; version?: string };
    served.checkIdentity(name, version);
  };
  app.get("/v2", serverMetadata);
  for (const path of ["/v2/models/:name", "/v2/models/:name/versions/:version"]) {
    app.get(path, (request) => {
      checkPath(request);
      return modelMetadata(served);
    });
    app.get(`${path}/ready`, (request, reply) => {
      checkPath(request);
      return readiness(served, reply, { name: served.name });
    });
    app.post(`${path}/infer`, async (request, reply) => {
      const startMs = performance.now();
      checkPath(request);
      const jsonLength = request.headers[JSON_LENGTH_HEADER];
      const { json, raw } = await inferFromBody(served, bodyOf(request), jsonLength, () => request.socket.destroyed);
      served.metrics.countAnswer("http", startMs);
      if (raw.length === 0) return reply.type(JSON_TYPE).send(json);
      return reply.header(JSON_LENGTH_HEADER, Buffer.byteLength(json)).send(Buffer.concat([Buffer.from(json), ...raw]));
    });
  }
}
