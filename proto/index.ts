// The services' definitions, read from the .proto files by protobufjs, and the types generated from the same files.

import { createRequire } from "node:module";
import { fileURLToPath } from "node:url";
import type { ParameterServerDefinition } from "./generated/scull/v1/ParameterServer.js";

export type { CountRowsReply__Output as CountRowsReply } from "./generated/scull/v1/CountRowsReply.js";
export type { CountRowsRequest__Output as CountRowsRequest } from "./generated/scull/v1/CountRowsRequest.js";
export type { FinishBatchReply__Output as FinishBatchReply } from "./generated/scull/v1/FinishBatchReply.js";
export type { FinishBatchRequest__Output as FinishBatchRequest } from "./generated/scull/v1/FinishBatchRequest.js";
export type { Join__Output as Join } from "./generated/scull/v1/Join.js";
export type { ListRowsReply__Output as ListRowsReply } from "./generated/scull/v1/ListRowsReply.js";
export type { ListRowsRequest__Output as ListRowsRequest } from "./generated/scull/v1/ListRowsRequest.js";
export type { Notice, Notice__Output as ReceivedNotice } from "./generated/scull/v1/Notice.js";
export type { ParameterServerClient, ParameterServerHandlers } from "./generated/scull/v1/ParameterServer.js";
export type { Piece__Output as Piece } from "./generated/scull/v1/Piece.js";
export type { Plan__Output as Plan } from "./generated/scull/v1/Plan.js";
export type { Presence, Presence__Output as ReceivedPresence } from "./generated/scull/v1/Presence.js";
export type { PullReply, PullReply__Output as ReceivedPullReply } from "./generated/scull/v1/PullReply.js";
export type { PullRowsReply__Output as PullRowsReply } from "./generated/scull/v1/PullRowsReply.js";
export type { PullRowsRequest__Output as PullRowsRequest } from "./generated/scull/v1/PullRowsRequest.js";
export type { PushRequest__Output as PushRequest } from "./generated/scull/v1/PushRequest.js";
export type { PushRowsRequest__Output as PushRowsRequest } from "./generated/scull/v1/PushRowsRequest.js";
export type { Stamp__Output as Stamp } from "./generated/scull/v1/Stamp.js";
export type { SumRequest__Output as SumRequest } from "./generated/scull/v1/SumRequest.js";
export type { WriteRowsRequest__Output as WriteRowsRequest } from "./generated/scull/v1/WriteRowsRequest.js";

/** Loads on first use, since a trainer that is alone never needs it. */
export function parameterServer(): ParameterServerDefinition {
  const { loadSync } = createRequire(import.meta.url)("@grpc/proto-loader") as typeof import("@grpc/proto-loader");
  const file = fileURLToPath(new URL("../../proto/parameter_server.proto", import.meta.url));
  // These options must match those in scripts/proto-types.mjs.
  const definitions = loadSync(file, { longs: Number, enums: String, defaults: true, oneofs: true });
  return definitions["scull.v1.ParameterServer"] as unknown as ParameterServerDefinition;
}
