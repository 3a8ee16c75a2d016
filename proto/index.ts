// The services' definitions, read from the .proto files by protobufjs, and the types generated from the same files.

import { createRequire } from "node:module";
import { fileURLToPath } from "node:url";
import type { Options, PackageDefinition } from "@grpc/proto-loader";
import type { ParameterServerDefinition } from "./generated/scull/v1/ParameterServer.js";
import type { RankDefinition } from "./generated/scull/v1/Rank.js";
import type { RendezvousDefinition } from "./generated/scull/v1/Rendezvous.js";

export type { GRPCInferenceServiceHandlers } from "./generated/inference/GRPCInferenceService.js";
export type { ModelInferRequest__Output as ModelInferRequest } from "./generated/inference/ModelInferRequest.js";
export type { ModelInferResponse } from "./generated/inference/ModelInferResponse.js";
export type * from "./generated/messages.js";
export type { ParameterServerClient, ParameterServerDefinition } from "./generated/scull/v1/ParameterServer.js";

interface Services {
  readonly ParameterServer: ParameterServerDefinition;
  readonly Rank: RankDefinition;
  readonly Rendezvous: RendezvousDefinition;
}

let loaded: Services | undefined;

function load(names: readonly string[], options: Options): PackageDefinition {
  const { loadSync } = createRequire(import.meta.url)("@grpc/proto-loader") as typeof import("@grpc/proto-loader");
  const files = names.map((name) => fileURLToPath(new URL(`../../proto/${name}.proto`, import.meta.url)));
  // These options must match those in scripts/proto-types.mjs.
  return loadSync(files, { ...options, defaults: true, oneofs: true });
}

export const definitionsIn = (...names: string[]): PackageDefinition => load(names, { longs: Number, enums: String });

/** The Open Inference Protocol. Its 64-bit integers are ids, so they are read as text, and its fields keep their names. */
export const inferenceDefinitions = (): PackageDefinition => load(["inference"], { longs: String, keepCase: true });

/** Loads on first use, since a trainer that is alone never needs them. */
export function services(): Services {
  if (loaded) return loaded;
  const definitions = Object.entries(definitionsIn("parameter_server", "collective"));
  const named = definitions.map(([name, definition]) => [name.replace("scull.v1.", ""), definition]);
  return (loaded = Object.fromEntries(named) as Services);
}
