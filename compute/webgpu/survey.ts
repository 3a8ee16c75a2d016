// The entry point of the process that lists the adapters, and finds how to reach each.

import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import type { Adapter } from "../adapters.js";
import { findAdapter, type FoundAdapter } from "./adapter.js";

const PCI_DEVICES = "/sys/bus/pci/devices";
const DISPLAY_CONTROLLER_CLASS = "0x03";

/** Dawn lists its adapters only in the error for a name that none has. They are all of one back end. */
function namesAt(pci?: string): Promise<string[]> {
  return findAdapter({ name: "\n", pci }).then(
    () => [],
    (error: Error) => {
      const names = [...error.message.matchAll(/^ \* backend: '.*?', name: '(.*)'$/gm)].map(([, name]) => name);
      if (names.length === 0) throw error;
      return names;
    },
  );
}

/** Where there are several adapters, a list of one proves that the address has selected it. */
async function locateGpus(): Promise<{ name: string; pci: string }[]> {
  const located = [];
  for (const pci of existsSync(PCI_DEVICES) ? readdirSync(PCI_DEVICES).sort() : []) {
    if (!readFileSync(join(PCI_DEVICES, pci, "class"), "utf8").startsWith(DISPLAY_CONTROLLER_CLASS)) continue;
    const names = await namesAt(pci);
    if (names.length === 1) located.push({ name: names[0], pci });
  }
  return located;
}

const names = await namesAt();
const found = new Map<string, FoundAdapter>();
for (const name of new Set(names)) found.set(name, (await findAdapter({ name })) as FoundAdapter);

const isFoundByName = names.map((name, index) => names.findIndex((other) => other.includes(name)) === index);
const located = isFoundByName.includes(false) ? await locateGpus() : [];
const adapters = names.map((name, index): Adapter => {
  const earlierNamesakes = names.slice(0, index).filter((other) => other === name).length;
  const pci = located.filter((gpu) => gpu.name === name).at(earlierNamesakes)?.pci;
  return { index, name, pci, software: found.get(name)!.isSoftware, selectable: isFoundByName[index] || !!pci };
});
process.send!(adapters, () => process.exit(0));
