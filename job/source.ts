// Reads a job file of any kind into plain data: YAML, JSON, or a module's default export.
import { extname } from "node:path";
import { pathToFileURL } from "node:url";
import { readBounded, UsageError } from "../files/index.js";
import { isMapping } from "../util/index.js";
import { faultLine, type Path, show } from "./fault.js";
import { plainCopy } from "./plain.js";
import { parseYaml, type Position } from "./yaml.js";

const MAX_FILE_BYTES = 1 << 20;
const MODULE_TIMEOUT_S = 30;
const MODULE_EXTENSIONS = [".js", ".mjs", ".cjs"];

export interface JobSource {
  value: Record<string, unknown>;
  /** A module's values have no position. */
  locate(path: Path): Position | undefined;
}

export const placeIn = (file: string, at?: Position): string => (at ? `${file}:${at.line}:${at.col}` : file);

export async function readJobSource(file: string): Promise<JobSource> {
  const bytes = await readBounded(file, "a job file", MAX_FILE_BYTES);
  const source = MODULE_EXTENSIONS.includes(extname(file).toLowerCase())
    ? { value: await importDefault(file), locate: () => undefined }
    : parseYaml(textOf(file, bytes), (at) => placeIn(file, at));
  if (source.value === null) throw new UsageError(`${file}: expected a job, but the file is empty`);
  return sourceOf(file, source);
}

/** What a program has given, under a `name` for errors. */
export const givenSource = (name: string, value: unknown): JobSource =>
  sourceOf(name, { value, locate: () => undefined });

export const copyOfJob = (job: unknown): object => givenSource("job", job).value;

function sourceOf(file: string, source: { value: unknown } & Pick<JobSource, "locate">): JobSource {
  const locate = (path: Path): Position | undefined => source.locate(path);
  if (!isMapping(source.value)) {
    throw new UsageError(`${placeIn(file, locate([]))}: expected a job's keys and values, found ${show(source.value)}`);
  }
  const value = plainCopy(source.value, (fault) => new UsageError(faultLine(placeIn(file, locate(fault.path)), fault)));
  return { value: value as Record<string, unknown>, locate };
}

function textOf(file: string, bytes: Uint8Array): string {
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch {
    throw new UsageError(`${file}: expected a job in UTF-8 text; save it with that encoding`);
  }
}

async function importDefault(file: string): Promise<unknown> {
  let timer: NodeJS.Timeout | undefined;
  const deadline = new Promise<never>((_, reject) => {
    timer = setTimeout(() => reject(new Error(`still loading after ${MODULE_TIMEOUT_S} s`)), MODULE_TIMEOUT_S * 1000);
  });
  const loading: Promise<{ default?: unknown }> = import(pathToFileURL(file).href);
  const module = await Promise.race([loading, deadline])
    .catch((cause: unknown) => {
      throw new UsageError(`${file}: cannot be loaded: ${String(cause)}`, { cause });
    })
    .finally(() => clearTimeout(timer));
  if (module.default == null) throw new UsageError(`${file}: expected the job as its default export, found none`);
  return module.default;
}
