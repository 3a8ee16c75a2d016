// gRPC's standard services, health and reflection, for probes and for tools such as grpcurl.

import { createRequire } from "node:module";
import type { MethodDefinition, Server, UntypedHandleCall } from "@grpc/grpc-js";
import type { PackageDefinition } from "@grpc/proto-loader";
import type { ServiceEntry } from "./server.js";

const require = createRequire(import.meta.url);

/** These libraries only add their services to a server, so they get a stand-in that records them. */
function collectServices(library: { addToServer(server: Pick<Server, "addService">): void }): ServiceEntry[] {
  const entries: ServiceEntry[] = [];
  library.addToServer({ addService: (service, grpcHandlers) => void entries.push({ service, grpcHandlers }) });
  return entries;
}

/** grpc.health.v1, for the server as a whole and for the service of this name. Both are serving until `fail`. */
export function health(name: string): { entries: ServiceEntry[]; fail(): void } {
  const { HealthImplementation } = require("grpc-health-check") as typeof import("grpc-health-check");
  const statuses = new HealthImplementation({ "": "SERVING", [name]: "SERVING" });
  return {
    entries: collectServices(statuses),
    fail: () => ["", name].forEach((service) => statuses.setStatus(service, "NOT_SERVING")),
  };
}

const CHECK = { requestType: "HealthCheckRequest", responseType: "HealthCheckResponse", comment: "" };

/** Health's schema, for reflection. It lacks List, whose map protobufjs describes in a way that grpcurl rejects. */
const HEALTH = {
  Health: { methods: { Check: CHECK, Watch: { ...CHECK, responseStream: true } } },
  HealthCheckRequest: { fields: { service: { type: "string", id: 1 } } },
  HealthCheckResponse: {
    fields: { status: { type: "ServingStatus", id: 1 } },
    nested: { ServingStatus: { values: { UNKNOWN: 0, SERVING: 1, NOT_SERVING: 2, SERVICE_UNKNOWN: 3 } } },
  },
};

/** Both versions of reflection. Indexing the definitions takes 40 ms, which is put off until the first call. */
export function reflection(definitions: () => PackageDefinition): ServiceEntry[] {
  let entries: ServiceEntry[] | undefined;
  const load = (): ServiceEntry[] => {
    const { ReflectionService } = require("@grpc/reflection") as typeof import("@grpc/reflection");
    const { fromJSON } = require("@grpc/proto-loader") as typeof import("@grpc/proto-loader");
    const healthTypes = fromJSON({ nested: { grpc: { nested: { health: { nested: { v1: { nested: HEALTH } } } } } } });
    return collectServices(new ReflectionService({ ...definitions(), ...healthTypes }));
  };
  return ["v1", "v1alpha"].map((version) => {
    const path = `/grpc.reflection.${version}.ServerReflection/ServerReflectionInfo`;
    const real = (): ServiceEntry =>
      (entries ??= load()).find(({ service }) => service.ServerReflectionInfo.path === path)!;
    const method = (): MethodDefinition<unknown, unknown> => real().service.ServerReflectionInfo;
    const ServerReflectionInfo: MethodDefinition<unknown, unknown> = {
      path,
      requestStream: true,
      responseStream: true,
      requestSerialize: (request) => method().requestSerialize(request),
      requestDeserialize: (bytes) => method().requestDeserialize(bytes),
      responseSerialize: (reply) => method().responseSerialize(reply),
      responseDeserialize: (bytes) => method().responseDeserialize(bytes),
    };
    const handle = (call: unknown): void => (real().grpcHandlers.ServerReflectionInfo as (call: unknown) => void)(call);
    return { service: { ServerReflectionInfo }, grpcHandlers: { ServerReflectionInfo: handle as UntypedHandleCall } };
  });
}
