// Counts the bytes of the messages that a server takes and sends for its job.

import type { ServiceDefinition } from "@grpc/grpc-js";
import type { Handler } from "../../rpc/index.js";

const tensorBytes = (message: unknown): number => (message as { values?: Uint8Array }).values?.length ?? 0;

const mapValues = <Value>(
  record: Readonly<Record<string, Value>>,
  map: (value: Value) => Value,
): Record<string, Value> => Object.fromEntries(Object.entries(record).map(([name, value]) => [name, map(value)]));

/** A bulk connection sends a reply's tensor without serializing it, so tensors are counted as handlers write them. */
export class Traffic {
  bytesIn = 0;
  bytesOut = 0;

  service(service: ServiceDefinition): ServiceDefinition {
    return mapValues(service, (method) => ({
      ...method,
      requestDeserialize: (bytes) => ((this.bytesIn += bytes.length), method.requestDeserialize(bytes) as unknown),
      responseSerialize: (reply: unknown) => {
        const bytes = method.responseSerialize(reply);
        this.bytesOut += bytes.length - tensorBytes(reply);
        return bytes;
      },
    }));
  }

  handlers(handlers: Readonly<Record<string, Handler<never, unknown>>>): Record<string, Handler<never, unknown>> {
    return mapValues(
      handlers,
      (handler) => (call) =>
        handler({
          read: () => call.read(),
          write: (reply) => ((this.bytesOut += tensorBytes(reply)), call.write(reply)),
        }),
    );
  }
}
