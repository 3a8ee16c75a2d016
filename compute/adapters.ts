// The machine's WebGPU adapters, by number.

import { fork } from "node:child_process";
import { once } from "node:events";
import { UsageError } from "../files/index.js";
import type { DeviceChoice } from "./device.js";

/** Plain data, which `doctor --json` prints as it is. */
export interface Adapter {
  readonly index: number;
  readonly name: string;
  readonly software: boolean;
  /** False if an earlier adapter answers to its name, and it has no `pci` address to be reached by. */
  readonly selectable: boolean;
  /** Looked for only where names are not enough. */
  readonly pci?: string;
}

const SURVEY_SECONDS = 120;

const WHY_UNSELECTABLE =
  "An adapter with an earlier one's name can be chosen only on Linux, with Mesa's device-select layer " +
  "(in mesa-vulkan-drivers; 25.0 is new enough, 22.3 is not). If that is installed, one GPU may be listed twice";

/** Asks in another process, which takes the drivers' warnings, and their hold on every GPU, away with it. */
export async function listAdapters(): Promise<Adapter[]> {
  const survey = fork(new URL("./webgpu/survey.js", import.meta.url), {
    stdio: ["ignore", "ignore", "pipe", "ipc"],
    timeout: SURVEY_SECONDS * 1000,
    killSignal: "SIGKILL",
  });
  let stderr = "";
  survey.stderr!.setEncoding("utf8").on("data", (text: string) => (stderr += text));
  // A driver takes a while to let go, which need not be waited for.
  const ending = once(survey, "close") as Promise<[number | null, string | null]>;
  const [adapters] = await Promise.race([once(survey, "message") as Promise<[Adapter[]]>, ending.then(() => [])]);
  if (adapters) return adapters;
  const [code, signal] = await ending;
  const fate = survey.killed ? `took over ${SURVEY_SECONDS} s` : `ended with ${signal ?? `exit code ${code}`}`;
  throw new Error(`${stderr}the search for adapters ${fate}; check the GPU's driver, or use --device cpu`);
}

export function describeAdapters(adapters: readonly Adapter[]): string {
  const lines = adapters.map(({ index, name, pci, software, selectable }) => {
    const remarks = [pci && `at ${pci}`, software && "software", !selectable && "cannot be chosen"];
    return `  ${index}: ${[name, ...remarks].filter(Boolean).join(", ")}`;
  });
  const why = adapters.every(({ selectable }) => selectable) ? [] : [WHY_UNSELECTABLE];
  return [adapters.length > 0 ? "Adapters:" : "No adapter was found", ...lines, ...why].join("\n");
}

/** The adapters that the user has named by number. */
export async function chooseAdapters(device: DeviceChoice, indices: readonly number[]): Promise<Adapter[]> {
  if (device === "cpu") throw new UsageError("--adapter and --device cpu exclude each other");
  const adapters = await listAdapters();
  return indices.map((index) => {
    const adapter = adapters.at(index);
    if (adapter?.selectable) return adapter;
    const fault = adapter ? `adapter ${index} cannot be chosen` : `there is no adapter ${index}`;
    throw new UsageError(`--adapter: ${fault}\n${describeAdapters(adapters)}`);
  });
}
