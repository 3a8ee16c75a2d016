// A server's health and metrics, as probes and Prometheus see them.
import { on } from "node:events";
import { service as health } from "grpc-health-check";
import { expect, test } from "vitest";
import { serveMetrics } from "../../dist/pserver/index.js";
import { services } from "../../dist/proto/index.js";
import { connect } from "../../dist/rpc/index.js";
import { Workspace } from "../support/cli.js";
import { reserveAddresses, serveHere } from "./support.js";

const work = new Workspace();

test("a server that waits for its trainers is healthy, on any address and with no --insecure", async () => {
  const { metrics } = await work.scull("pserver --listen 127.0.0.1:0 --metrics 0.0.0.0:0 --json").event("listening");
  const url = `http://${metrics.replace("0.0.0.0", "127.0.0.1")}`;
  expect((await fetch(`${url}/healthz`)).status).toBe(200);
  expect(await (await fetch(`${url}/metrics`)).text()).toContain("\nscull_step 0\n");
  expect((await fetch(`${url}/package.json`)).status).toBe(404);
  expect((await fetch(`${url}/metrics`, { method: "POST" })).status).toBe(405);
});

test("a server that has failed for good is not healthy", async () => {
  const server = await serveHere({ timeoutSeconds: 0.01 });
  const failure = expect(server.done).rejects.toThrow("gave up");
  const listener = await serveMetrics({ host: "127.0.0.1", port: 0 }, server);
  await failure;
  expect((await fetch(`http://127.0.0.1:${listener.address.port}/healthz`)).status).toBe(503);
  listener.close();
});

test("gRPC's health turns as the server fails", async () => {
  const server = await serveHere();
  const [probe, client]: any[] = [health, services().ParameterServer].map((service) =>
    connect(server.address, service),
  );
  const changes = on(
    probe.watch({}).on("error", () => {}),
    "data",
  );
  const next = async () => (await changes.next()).value[0].status;
  expect(await next()).toBe("SERVING");
  const member = client.connect().on("error", () => {});
  const plan = { optimizer: JSON.stringify({ type: "sgd" }), slices: 1 };
  member.write({ join: { trainers: 2, shards: 1, timeoutSeconds: 50, plan } });
  member.write({ leave: { failure: "out of luck" } });
  expect(await next()).toBe("NOT_SERVING");
  expect(await server.status()).toMatchObject({ state: "FAILED", cause: "out of luck" });
  await expect(server.done).rejects.toThrow("out of luck");
  for (const one of [probe, client]) one.close();
});

test.for(["--metrics", "--wire-ports"])("an address of %s that is taken is named", async (flag) => {
  const { addresses, release } = await reserveAddresses(1);
  const taken = flag === "--metrics" ? addresses[0] : addresses[0].split(":")[1];
  const server = work.scull(`pserver --listen 127.0.0.1:0 ${flag} ${taken}`);
  expect(await server.fails(1)).toContain(`cannot listen on ${addresses[0]}`);
  await release();
});
