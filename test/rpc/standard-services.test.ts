// Reflection's account of the health service, which is written by hand.
import { once } from "node:events";
import { expect, onTestFinished, test } from "vitest";
import { connect, health, listen, reflection } from "../../dist/rpc/index.js";

test("reflection knows health's methods by the names under which they are served", async () => {
  const [{ service, control }] = health("test").entries;
  const guarded = reflection(() => ({}));
  const listener = await listen({ host: "127.0.0.1", port: 0 }, service, control, {}, { guarded });
  const client: any = connect(listener.address, guarded[0].service);
  onTestFinished(() => (client.close(), listener.close()));
  for (const method of ["Check", "Watch"]) {
    const call = client.ServerReflectionInfo().on("error", () => {});
    const [reply] = await once(
      call.end({ fileContainingSymbol: service[method].path.slice(1).replace("/", ".") }),
      "data",
    );
    expect(reply.fileDescriptorResponse?.fileDescriptorProto, method).toHaveLength(1);
  }
});
