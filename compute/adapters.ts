// The machine's WebGPU adapters, by number.

import { spawn } from "node:child_process";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { UsageError } from "../files/index.js";
import type { DeviceChoice } from "./device.js";
import { visibleShare } from "./visible-devices.js";

/** Plain data, which `doctor --json` prints as it is. */
export interface Adapter {
  readonly index: number;
  readonly name: string;
  /** The vendor as WebGPU names it, such as `nvidia`. */
  readonly vendor: string;
  readonly software: boolean;
  /** False if its name also matches an earlier adapter, and it has no `pci` address to be selected by. */
  readonly selectable: boolean;
  /** The PCI address, which is looked up only where names are ambiguous. */
  readonly pci?: string;
}

interface AdapterList {
  readonly adapters: readonly Adapter[];
  /** Why Dawn does not load, or the warnings of Dawn, Vulkan's loader and the drivers. */
  readonly warnings: readonly string[];
}

/** The child process writes this as JSON after `RESULT_MARK`, on standard error, where it follows all warnings. */
export interface ListingResult {
  readonly adapters: readonly Adapter[];
  readonly failure?: string;
}

const RESULT_MARK = "scull-adapters ";
const LIST_TIMEOUT_SECONDS = 120;

const WHY_UNSELECTABLE =
  "An adapter with an earlier one's name can be chosen only on Linux, with Mesa's device-select layer " +
  "(in mesa-vulkan-drivers; 25.0 is new enough, 22.3 is not). If that is installed, one GPU may be listed twice";

/** The cached list. Drivers read the environment, so a change of that invalidates it. */
let latest: { readonly environment: string; readonly list: Promise<AdapterList> } | undefined;

/** Lists the adapters in a child process, which keeps Dawn's warnings and open GPU handles out of this one. */
export function listAdapters(): Promise<AdapterList> {
  const environment = JSON.stringify(process.env);
  if (latest?.environment !== environment) {
    latest = { environment, list: listInChildProcess() };
    latest.list.catch(() => (latest = undefined));
  }
  return latest.list;
}

function listInChildProcess(): Promise<AdapterList> {
  const child = spawn(
    process.execPath,
    [fileURLToPath(new URL("./webgpu/list-adapters.js", import.meta.url)), RESULT_MARK],
    {
      stdio: ["ignore", "ignore", "pipe"],
      timeout: LIST_TIMEOUT_SECONDS * 1000,
      killSignal: "SIGKILL",
      windowsHide: true,
    },
  );
  const lines: string[] = [];
  return new Promise((resolve, reject) => {
    // A driver is slow to shut down, so the child's exit is not awaited.
    createInterface(child.stderr).on("line", (line) => {
      if (!line.startsWith(RESULT_MARK)) return void lines.push(line);
      const { adapters, failure } = JSON.parse(line.slice(RESULT_MARK.length)) as ListingResult;
      resolve({ adapters, warnings: failure ? [failure] : warningsIn(lines) });
    });
    child.on("error", reject).on("close", (code, signal) => {
      const outcome = child.killed
        ? `took over ${LIST_TIMEOUT_SECONDS} s`
        : `ended with ${signal ?? `exit code ${code}`}`;
      const message = `the search for adapters ${outcome}; check the GPU's driver, or use --device cpu`;
      reject(new Error([...lines, message].join("\n")));
    });
  });
}

/** Leaves out Dawn's stack traces, and its remarks on limits that scull does not use. */
function warningsIn(lines: readonly string[]): string[] {
  const relevant = lines.filter((line) => !/^\s*(at |$)|artificially reduced/.test(line));
  return [...new Set(relevant.map((line) => line.replace(/^(Warning|Error): /, "").trim()))];
}

/**
 * The adapters for a user who has named none, best first: the GPUs that CUDA_VISIBLE_DEVICES allows, and for `webgpu`
 * otherwise a software one. Or, in one line, why there is none.
 */
export async function defaultAdapters(
  choice: "auto" | "webgpu",
): Promise<{ adapters: Adapter[] } | { reason: string }> {
  const { adapters, warnings } = await listAdapters();
  const nvidia = adapters.filter(({ vendor, software }) => vendor === "nvidia" && !software);
  const share = visibleShare(process.env.CUDA_VISIBLE_DEVICES, nvidia.length);
  const setting = `CUDA_VISIBLE_DEVICES is "${process.env.CUDA_VISIBLE_DEVICES}"`;
  if (share === "some")
    throw new UsageError(
      `${setting}, but scull cannot tell which adapters that names, since Vulkan numbers them in its own way. ` +
        `Choose with --adapter, give --device cpu, or unset it to allow them all\n${describeAdapters(adapters)}`,
    );

  const allowed = adapters.filter((adapter) => share === "all" || !nvidia.includes(adapter));
  const hardware = allowed.filter(({ software }) => !software);
  if (hardware.length > 0) return { adapters: hardware };
  if (choice === "webgpu" && allowed.length > 0) return { adapters: allowed.slice(0, 1) };
  if (share === "none") return { reason: `${setting}, which hides NVIDIA's GPUs` };
  const found =
    allowed.length > 0 ? "only a software adapter was found, which --device webgpu takes" : "no adapter was found";
  return { reason: warnings.length > 0 ? `${found} (${warnings.join("; ")})` : found };
}

export function describeAdapters(adapters: readonly Adapter[]): string {
  const lines = adapters.map(({ index, name, pci, software, selectable }) => {
    const remarks = [pci && `at ${pci}`, software && "software", !selectable && "cannot be chosen"];
    return `  ${index}: ${[name, ...remarks].filter(Boolean).join(", ")}`;
  });
  const why = adapters.every(({ selectable }) => selectable) ? [] : [WHY_UNSELECTABLE];
  return [adapters.length > 0 ? "Adapters:" : "No adapter was found", ...lines, ...why].join("\n");
}

/** The adapters that the user has named by number, whatever CUDA_VISIBLE_DEVICES says. */
export async function chooseAdapters(device: DeviceChoice, indices: readonly number[]): Promise<Adapter[]> {
  if (device === "cpu") throw new UsageError("--adapter and --device cpu exclude each other");
  const { adapters } = await listAdapters();
  return indices.map((index) => {
    const adapter = adapters.at(index);
    if (adapter?.selectable) return adapter;
    const problem = adapter ? `adapter ${index} cannot be chosen` : `there is no adapter ${index}`;
    throw new UsageError(`--adapter: ${problem}\n${describeAdapters(adapters)}`);
  });
}
