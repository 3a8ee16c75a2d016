// Dense gradients and weights between a device and a bf16 wire.
import { expect, onTestFinished, test } from "vitest";
import { openDevice, Random } from "../../dist/compute/index.js";
import { BlockVector, HostView, ParameterLayout } from "../../dist/optimizers/index.js";
import { createDenseTransfer } from "../../dist/pserver/client/dense-transfer.js";
import { describeWithWebGpu } from "../support/programs.js";

const layout = new ParameterLayout([3000, 1000, 2048].map((size, i) => ({ name: `p${i}`, shape: [size] })));
const whole = { offset: 0, size: layout.size };
const spans = [
  { offset: 2048, size: 4096 },
  { offset: 0, size: 2048 },
];

/** What three steps send, what they then leave in the residual, and the weights that those bytes give. */
async function exchangeOn(kind: "cpu" | "webgpu") {
  const device = await openDevice(kind, { threads: 1 });
  onTestFinished(() => device.close());
  if (kind === "webgpu") Object.assign(device, { maxBufferBytes: 4 * 3072 });
  const weights = await BlockVector.allocate(device, layout);
  const gradients = await weights.zerosLike();
  const transfer = await createDenseTransfer(device, weights, layout.size, "bf16");
  const random = new Random("dense");
  const sent: Buffer[] = [];
  for (const extremes of [[1.00390625, 1.01171875], [Infinity, -3.4e38, NaN], []]) {
    const values = new Float32Array(layout.size).map((_, i) => extremes[i] ?? random.uniform() - 0.5);
    gradients.write(0, values);
    const parts = await Promise.all(spans.map((span) => transfer.download(new HostView(gradients), span)));
    for (const [i, bytes] of parts.entries()) transfer.upload(spans[i].offset, bytes);
    sent.push(Buffer.concat(parts));
  }
  const residual = await transfer.rankState.get("residual")!.read(whole);
  return { arenas: weights.arenas.length, sent, residual, weights: await weights.read(whole) };
}

describeWithWebGpu("a GPU", () => {
  test("rounds, feeds back and widens as the host does, across arenas and after an overflow", async () => {
    const [host, gpu] = [await exchangeOn("cpu"), await exchangeOn("webgpu")];
    expect(gpu).toEqual({ ...host, arenas: 2 });
    expect(host.residual.every(Number.isFinite) && host.residual.some(Boolean)).toBe(true);
  });
});
