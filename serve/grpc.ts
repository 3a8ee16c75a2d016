// The gRPC server: the Open Inference Protocol, health and reflection, on connections that the listener hands it.

import type { Socket } from "node:net";
import { type handleUnaryCall, logVerbosity, Server, ServerCredentials, setLogVerbosity } from "@grpc/grpc-js";
import type { ServerUnaryCall, ServiceDefinition } from "@grpc/grpc-js";
import { type GRPCInferenceServiceHandlers, inferenceDefinitions, type ModelInferRequest } from "../proto/index.js";
import { checkingInterceptor, type Credentials, health, reflection } from "../rpc/index.js";
import { failureOf, RequestError, STATUSES } from "./errors.js";
import { withValidMaps } from "./protocol/descriptors.js";
import { inferFromMessage } from "./protocol/messages.js";
import { modelMetadata, serverMetadata } from "./protocol/service.js";
import type { ServedModel } from "./served-model.js";

const SERVICE = "inference.GRPCInferenceService";
const MAX_STREAMS = 256;
/** Callers then connect anew, which spreads them over a Service's pods, and ends a call whose request never came. */
const CONNECTION_AGE_MS = 300_000;
/** A status travels in a header, which some clients limit to 8 KiB. */
const MAX_DETAILS_LENGTH = 512;

export interface TransportOptions {
  readonly credentials?: Credentials;
  readonly maxBodyBytes: number;
  readonly timeoutMs: number;
}

export interface GrpcServer {
  /** Takes a connection that is past its TLS. */
  accept(socket: Socket): void;
  reportNotServing(): void;
  /** Tells callers to start no more calls, and closes each connection once its calls are over. */
  drain(): void;
}

export function createGrpcServer(served: ServedModel, options: TransportOptions): GrpcServer {
  if (!process.env.GRPC_VERBOSITY) setLogVerbosity(logVerbosity.NONE);
  const definitions = inferenceDefinitions();
  const service = definitions[SERVICE] as ServiceDefinition;
  const statuses = health(SERVICE);
  const open = [
    service.ServerLive,
    service.ServerReady,
    ...statuses.entries.flatMap((one) => Object.values(one.service)),
  ];
  // With TLS, the listener hands over no connection that lacks it.
  const isEncrypted = true;
  const server = new Server({
    "grpc.max_receive_message_length": options.maxBodyBytes,
    "grpc.max_concurrent_streams": MAX_STREAMS,
    "grpc.max_connection_age_ms": CONNECTION_AGE_MS,
    "grpc.max_connection_age_grace_ms": 2 * options.timeoutMs,
    "grpc.enable_channelz": 0,
    interceptors: [checkingInterceptor(options.credentials, isEncrypted, new Set(open.map(({ path }) => path)))],
  });
  // The handler decodes the message itself, so that an overloaded server need not.
  const ModelInfer = { ...service.ModelInfer, requestDeserialize: (bytes: Buffer) => bytes };
  const decode = service.ModelInfer.requestDeserialize as (bytes: Buffer) => ModelInferRequest;
  server.addService(
    { ...service, ModelInfer },
    { ...metadataHandlers(served), ModelInfer: inferHandler(served, decode) },
  );
  for (const { service, grpcHandlers } of [...statuses.entries, ...reflection(() => withValidMaps(definitions))])
    server.addService(service, grpcHandlers);
  const injector = server.createConnectionInjector(ServerCredentials.createInsecure());
  return {
    accept: (socket) => injector.injectConnection(socket),
    reportNotServing: () => statuses.fail(),
    drain: () => server.tryShutdown(() => {}),
  };
}

function unary<Request, Reply>(
  answer: (call: ServerUnaryCall<Request, Reply>) => Reply | Promise<Reply>,
): handleUnaryCall<Request, Reply> {
  return (call, done) =>
    void Promise.resolve(call)
      .then(answer)
      .then(
        (reply) => done(null, reply),
        (error: Error) =>
          done({
            code: STATUSES[failureOf(error)].grpc,
            details: error.message.slice(0, MAX_DETAILS_LENGTH).toWellFormed(),
          }),
      );
}

const metadataHandlers = (served: ServedModel): Partial<GRPCInferenceServiceHandlers> => ({
  ServerLive: unary(() => ({ live: true })),
  ServerReady: unary(() => ({ ready: served.isReady })),
  ServerMetadata: unary(serverMetadata),
  ModelReady: unary(({ request }) => {
    served.checkIdentity(request.name, request.version);
    return { ready: served.isReady };
  }),
  ModelMetadata: unary(({ request }) => {
    served.checkIdentity(request.name, request.version);
    return modelMetadata(served);
  }),
});

function inferHandler(
  served: ServedModel,
  decode: (bytes: Buffer) => ModelInferRequest,
): handleUnaryCall<Buffer, object> {
  const read = (bytes: Buffer): ModelInferRequest => {
    try {
      return decode(bytes);
    } catch (error) {
      throw new RequestError("invalid", `the message is not a ModelInferRequest: ${(error as Error).message}`);
    }
  };
  return unary(async (call) => {
    const startMs = performance.now();
    try {
      served.batcher.checkRoom();
      const request = read(call.request);
      served.checkIdentity(request.model_name, request.model_version);
      const reply = await inferFromMessage(served, request, call.request.length, () => call.cancelled);
      served.metrics.countAnswer("grpc", startMs);
      return reply;
    } catch (error) {
      served.reportFailure("grpc", error as Error);
      throw error;
    }
  });
}
