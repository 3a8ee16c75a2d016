// What happens to every call before and after its handler: the limits are checked, and the bytes are counted.

import type { ServiceDefinition } from "@grpc/grpc-js";
import type { Handler } from "../../rpc/index.js";
import { expectWithin, limits, type MethodName } from "./limits.js";

type Handlers = Readonly<Record<string, Handler<never, unknown>>>;

const tensorBytes = (message: unknown): number => (message as { values?: Uint8Array }).values?.length ?? 0;

const mapMethods = <Value>(
  methods: Readonly<Record<string, Value>>,
  map: (value: Value, name: MethodName) => Value,
): Record<string, Value> =>
  Object.fromEntries(Object.entries(methods).map(([name, value]) => [name, map(value, name as MethodName)]));

export class Interceptor {
  /** The bytes of all messages but those of `Status`, so that watching a job does not change its figures. */
  bytesIn = 0;
  bytesOut = 0;

  /** The service, changed so that it decodes no request which is too long. */
  wrapService(service: ServiceDefinition): ServiceDefinition {
    return mapMethods(service, (method, name) => ({
      ...method,
      requestDeserialize: (bytes) => {
        if (name !== "Status") this.bytesIn += bytes.length;
        expectWithin(`the bytes of ${name}'s request`, bytes.length, 0, limits[name].bytes);
        return method.requestDeserialize(bytes) as unknown;
      },
      responseSerialize: (reply: unknown) => {
        const bytes = method.responseSerialize(reply);
        if (name !== "Status") this.bytesOut += bytes.length - tensorBytes(reply);
        return bytes;
      },
    }));
  }

  /** A bulk connection sends a reply's tensor without serializing it, so tensors are counted as handlers write them. */
  wrapHandlers(handlers: Handlers): Handlers {
    return mapMethods(
      handlers,
      (handler, name) => (call) =>
        handler({
          async read() {
            const request = await call.read();
            if (request) limits[name].check?.(request);
            return request;
          },
          write: (reply) => {
            this.bytesOut += tensorBytes(reply);
            return call.write(reply);
          },
          offload: call.offload,
        }),
    );
  }
}
