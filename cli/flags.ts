// Flags that several commands share, and the checks on their values.

import { isDeepStrictEqual } from "node:util";
import type { Argv, Options } from "yargs";
import { type DeviceChoice, deviceChoices } from "../compute/index.js";
import { isUrl, NOT_A_URL, UsageError } from "../files/index.js";
import { type Address, parseAddress } from "../rpc/index.js";

type Repeated = string | string[];

/** A flag with one value, which a repetition must equal. `parse` returns undefined for text that is not `expected`. */
export function flag<T>(
  name: string,
  describe: string,
  expected: string,
  parse: (text: string) => T | undefined,
): Options & { coerce: (given: Repeated) => T } {
  const parseOne = (text: string): T => {
    const value = parse(text);
    if (value === undefined) throw new UsageError(`--${name}: expected ${expected}, found "${text}"`);
    return value;
  };
  const coerce = (given: Repeated): T => {
    const [first, ...others] = [given].flat();
    const value = parseOne(first);
    const other = others.find((text) => !isDeepStrictEqual(parseOne(text), value));
    if (other !== undefined) throw new UsageError(`--${name}: expected one value, found "${first}" and "${other}"`);
    return value;
  };
  return { type: "string", requiresArg: true, describe, coerce };
}

/** Refuses a boolean flag that `args` turn both on and off. `parsed` shows which are boolean, but holds only their last values. */
export function refuseContradictions(args: readonly string[], parsed: Readonly<Record<string, unknown>>): void {
  const seen = new Map<string, boolean>();
  for (const [at, word] of args.entries()) {
    if (word === "--") return;
    const [, negation, spelling, text] = /^--(no-)?([^=]+)(?:=(.*))?$/s.exec(word) ?? [];
    if (typeof parsed[spelling] !== "boolean") continue;
    const name = spelling.replaceAll(/[A-Z]/g, (capital) => `-${capital.toLowerCase()}`);
    const isOn = !negation && (text === undefined ? args[at + 1] !== "false" : text === "true");
    if (seen.get(name) === !isOn) throw new UsageError(`--${name}: expected one value, found it both on and off`);
    seen.set(name, isOn);
  }
}

export type Flag<T> = ReturnType<typeof flag<T>>;

export const textFlag = (name: string, describe: string, expected = "some text", pattern = /./s): Flag<string> =>
  flag(name, describe, expected, (text) => (pattern.test(text) ? text : undefined));

export const pathFlag = (name: string, describe: string): Flag<string> =>
  flag(name, describe, "a path", (text) => {
    if (isUrl(text)) throw new UsageError(`--${name} ${text}: ${NOT_A_URL}`);
    return text || undefined;
  });

export function countFlag(name: string, describe: string, min: number, max: number): Flag<number> {
  const parse = (text: string): number | undefined =>
    /^\d+$/.test(text) && +text >= min && +text <= max ? +text : undefined;
  return flag(name, describe, `a whole number from ${min} to ${max}`, parse);
}

/** The choices are listed in the help, and completed by the shell. */
export function choiceFlag<T extends string>(name: string, describe: string, choices: readonly T[]): Flag<T> {
  const parse = (text: string): T | undefined => choices.find((choice) => choice === text);
  return { ...flag(name, describe, `one of ${choices.join(", ")}`, parse), choices };
}

export const deviceFlag = (name: string, describe: string): Flag<DeviceChoice> =>
  choiceFlag(name, describe, deviceChoices);

export const addressFlag = (name: string, describe: string): Flag<Address> =>
  flag(name, describe, "HOST:PORT", parseAddress);

export function addressesFlag(name: string, describe: string): Flag<Address[]> {
  return flag(name, describe, "HOST:PORT, or several different ones with commas between them", (text) => {
    const parts = text.split(",").map((part) => part.trim());
    const addresses = [...new Set(parts)].flatMap((part) => parseAddress(part) ?? []);
    return addresses.length === parts.length ? addresses : undefined;
  });
}

export const etcdFlag = (describe: string): Flag<string> =>
  flag(
    "etcd",
    `${describe}, as http://HOST:PORT/JOB`,
    "http://HOST:PORT or https://HOST:PORT, and then the job's name",
    (text) => (/^https?:\/\/[^/@?#\s]+(\/[\w./-]*)?$/.test(text) && URL.canParse(text) ? text : undefined),
  );

const parseIndex = (text: string): number | undefined => (/^\d+$/.test(text) ? +text : undefined);

export const adaptersFlag = flag(
  "adapter",
  "The adapters that the trainers take in turn: N,... as doctor lists them (default: every hardware GPU)",
  "a number that scull doctor lists, or several with commas between them",
  (text) => {
    const indices = text.split(",").map((part) => parseIndex(part.trim()));
    return indices.every((index) => index !== undefined) ? indices : undefined;
  },
);

export const commonFlags = {
  device: deviceFlag("device", "Where to compute (auto takes a hardware GPU, else the CPU)"),
  adapter: flag(
    "adapter",
    "The adapter to compute on, by its number in doctor's list",
    "one number that scull doctor lists",
    parseIndex,
  ),
  threads: countFlag("threads", "Threads of the CPU back end (default: one for each core)", 1, 256),
  json: { type: "boolean", describe: "Print JSON lines alone on standard output" },
} as const;

export const jobFlags = {
  set: { type: "string", array: true, requiresArg: true, describe: "Change a key of the job: path=value" },
  init: pathFlag(
    "init",
    "Start from weights (safetensors, .npy or Paddle's), a Hugging Face folder or an earlier run's",
  ),
} as const;

export const moduleFlag = pathFlag(
  "module",
  "The job's module, which gives a saved model its reader, layers and costs",
);

export const withJob = (command: Argv): Argv<{ job: string }> =>
  command.positional("job", { type: "string", demandOption: true, describe: "A YAML, JSON or JavaScript file" });
