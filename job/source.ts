// Reads a job file of any kind into plain data: YAML, JSON, or a module's default export.
import { extname } from "node:path";
import { pathToFileURL } from "node:url";
import { readBounded, UsageError } from "../files/index.js";
import { isMapping, withTimeout } from "../util/index.js";
import { type Fault, faultLine, type Path, show } from "./fault.js";
import { plainCopy } from "./plain.js";
import { parseYaml, type TextPosition } from "./yaml.js";

const MAX_FILE_BYTES = 1 << 20;
const MODULE_TIMEOUT_S = 30;
const MODULE_EXTENSIONS = [".js", ".mjs", ".cjs"];

export interface JobSource {
  value: Record<string, unknown>;
  /** A module's values have no position. */
  locate: (path: Path) => TextPosition | undefined;
}

export const formatLocation = (file: string, at?: TextPosition): string => (at ? `${file}:${at.line}:${at.col}` : file);

export async function readJobSource(file: string): Promise<JobSource> {
  if (/\.[cm]?ts$/i.test(file))
    throw new UsageError(`${file}: expected YAML, JSON or JavaScript; compile a job in TypeScript first`);
  const bytes = await readBounded(file, "a job file", MAX_FILE_BYTES);
  const source = MODULE_EXTENSIONS.includes(extname(file).toLowerCase())
    ? { value: await importDefault(file), locate: () => undefined }
    : parseYaml(decodeText(file, bytes), (at) => formatLocation(file, at));
  if (source.value === null) throw new UsageError(`${file}: expected a job, but the file is empty`);
  return toJobSource(file, source);
}

/** The source of a job that a program gives as an object. `name` stands for it in errors. */
export const objectSource = (name: string, value: unknown): JobSource =>
  toJobSource(name, { value, locate: () => undefined });

export const cloneJob = (job: unknown): object => objectSource("job", job).value;

function toJobSource(file: string, { value, locate }: { value: unknown } & Pick<JobSource, "locate">): JobSource {
  const refuse = (fault: Fault): UsageError =>
    new UsageError(faultLine(formatLocation(file, locate(fault.path)), fault));
  if (!isMapping(value)) throw refuse({ path: [], message: `expected a job's keys and values, found ${show(value)}` });
  return { value: plainCopy(value, refuse) as Record<string, unknown>, locate };
}

function decodeText(file: string, bytes: Uint8Array): string {
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch {
    throw new UsageError(`${file}: expected a job in UTF-8 text; save it with that encoding`);
  }
}

async function importDefault(file: string): Promise<unknown> {
  const loading: Promise<{ default?: unknown }> = import(pathToFileURL(file).href);
  const timedOut = (): Error => new Error(`still loading after ${MODULE_TIMEOUT_S} s`);
  const module = await withTimeout(loading, MODULE_TIMEOUT_S * 1000, timedOut).catch((cause: unknown) => {
    throw new UsageError(`${file}: cannot be loaded: ${String(cause)}`, { cause });
  });
  if (module.default == null) throw new UsageError(`${file}: expected the job as its default export, found none`);
  return module.default;
}
