// Repeats a suite on each back end.
import { afterAll, beforeAll, describe } from "vitest";
import { type Device, openDevice } from "../../dist/compute/index.js";
import { describeWithWebGpu } from "./programs.js";

export function describeOnDevices(name: string, body: (device: () => Device, kind: "cpu" | "webgpu") => void) {
  for (const kind of ["cpu", "webgpu"] as const) {
    (kind === "cpu" ? describe : describeWithWebGpu)(`${name} on ${kind}`, () => {
      let device: Device;
      beforeAll(async () => void (device = await openDevice(kind, { threads: 3 })));
      afterAll(() => device.close());
      body(() => device, kind);
    });
  }
}
