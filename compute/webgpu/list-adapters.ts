// The entry point of the process that lists the adapters, and finds how to reach each.

import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import type { Adapter, ListingResult } from "../adapters.js";
import { findAdapter, type FoundAdapter, loadDawn } from "./adapter.js";

const PCI_DEVICES = "/sys/bus/pci/devices";
const DISPLAY_CONTROLLER_CLASS = "0x03";

/** Kept to the end, since Dawn may crash once an adapter's instance is collected. */
const found = new Map<string, FoundAdapter>();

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

async function list(): Promise<ListingResult> {
  const dawn = await loadDawn();
  if ("reason" in dawn) return { adapters: [], failure: dawn.reason };
  const names = await namesAt();
  for (const name of new Set(names)) found.set(name, (await findAdapter({ name })) as FoundAdapter);

  const isFoundByName = names.map((name, index) => names.findIndex((other) => other.includes(name)) === index);
  const located = isFoundByName.includes(false) ? await locateGpus() : [];
  const adapters = names.map((name, index): Adapter => {
    const duplicates = names.slice(0, index).filter((other) => other === name).length;
    const pci = located.filter((gpu) => gpu.name === name).at(duplicates)?.pci;
    const { adapter, isSoftware: software } = found.get(name)!;
    return { index, name, vendor: adapter.info.vendor, pci, software, selectable: isFoundByName[index] || !!pci };
  });
  return { adapters };
}

// A signal to all of a run's processes asks the run to stop, and must not pass for a driver's crash.
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => {});
const [mark] = process.argv.slice(2);
process.stderr.write(`\n${mark}${JSON.stringify(await list())}\n`, () => process.exit(0));
