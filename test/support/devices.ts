// Repeats a suite on each back end.
import { afterAll, beforeAll, describe } from "vitest";
import { type Device, openDevice } from "../../dist/compute/index.js";
import { describeWithWebGpu } from "./programs.js";

export type Kind = Device["kind"];
type Body = (device: () => Device, kind: Kind) => void;

export function describeOn(kind: Kind, name: string, body: Body) {
  (kind === "cpu" ? describe : describeWithWebGpu)(`${name} on ${kind}`, () => {
    let device: Device;
    beforeAll(async () => void (device = await openDevice(kind, { threads: 3 })));
    afterAll(() => device.close());
    body(() => device, kind);
  });
}

export function describeOnDevices(name: string, body: Body) {
  for (const kind of ["cpu", "webgpu"] as const) describeOn(kind, name, body);
}
