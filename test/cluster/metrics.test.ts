// `scull pserver --metrics`, as a probe and Prometheus see it.
import { expect, test } from "vitest";
import { openDevice } from "../../dist/compute/index.js";
import { serve, serveMetrics } from "../../dist/pserver/index.js";
import { Workspace } from "../support/cli.js";
import { reserveAddresses } from "./support.js";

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
  const here = { host: "127.0.0.1", port: 0 };
  const server = await serve(here, () => openDevice("cpu", { threads: 1 }), { timeoutSeconds: 0.01 });
  const failure = expect(server.done).rejects.toThrow("gave up");
  const listener = await serveMetrics(here, server);
  await failure;
  expect((await fetch(`http://127.0.0.1:${listener.address.port}/healthz`)).status).toBe(503);
  listener.close();
});

test("an address for metrics that is taken is named", async () => {
  const { addresses, release } = await reserveAddresses(1);
  const server = work.scull(`pserver --listen 127.0.0.1:0 --metrics ${addresses[0]}`);
  expect(await server.fails(1)).toContain(`cannot listen on ${addresses[0]}`);
  await release();
});
