// Opens the device that a command's flags name.

import { chooseAdapters, type Device, type DeviceChoice, openDevice } from "../compute/index.js";

interface DeviceFlags {
  readonly device?: DeviceChoice;
  readonly adapter?: number;
  readonly threads?: number;
}

export async function createOpener({
  device = "auto",
  adapter: index,
  threads,
}: DeviceFlags): Promise<() => Promise<Device>> {
  const [adapter] = index === undefined ? [] : await chooseAdapters(device, [index]);
  return () => openDevice(device, { threads, adapter });
}

export async function withDevice(flags: DeviceFlags, use: (device: Device) => Promise<void>): Promise<void> {
  const device = await (await createOpener(flags))();
  await use(device).finally(() => device.close());
}
