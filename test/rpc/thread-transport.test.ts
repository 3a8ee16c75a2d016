// The life of a transport's worker thread.
import { once } from "node:events";
import { expect, onTestFinished, test } from "vitest";
import { Http2Transport, ThreadTransport } from "../../dist/rpc/index.js";
import { importing, startChild } from "../support/child.js";

const host = "127.0.0.1";

test("a worker that exits fails its calls, and later ones", async () => {
  const server = new Http2Transport();
  onTestFinished(() => server.close());
  const port = await server.listen({ host }, () => {});
  const started = once(process, "worker");
  const transport = new ThreadTransport();
  const read = () => transport.call({ host, port }, "/path").read();
  const pending = read().catch((error) => error);
  const [worker] = await started;
  await worker.terminate();
  const lost = { code: 14, details: expect.stringContaining("a network thread failed") };
  expect(await pending).toMatchObject(lost);
  await expect(read()).rejects.toMatchObject(lost);
});

test("an idle worker keeps its process alive, and a closed one flushes and lets it end", async () => {
  const child = startChild(`
    const transport = new (await ${importing("rpc/index")}).${ThreadTransport.name}();
    const port = await transport.listen({ host: "${host}" }, async (path, call) => {
      await call.read();
      void call.write([Buffer.from("goodbye")]);
      transport.close();
    });
    console.log(port);`);
  const exited = once(child.process, "exit");
  const client = new Http2Transport();
  onTestFinished(() => client.close());
  const call = client.call({ host, port: Number(await child.line()) }, "/path");
  await call.write([Buffer.from("hello")]);
  expect(Buffer.from((await call.read())!).toString()).toBe("goodbye");
  expect(await exited).toEqual([0, null]);
});
