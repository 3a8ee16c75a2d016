// Legacy Paddle's parameters, in a pass folder or a v2 archive. Each is a record: a format code, the bytes in a value,
// the number of values, and the values. Only an archive knows their shapes, from a NAME.protobuf beside each.

import { createReadStream } from "node:fs";
import { stat } from "node:fs/promises";
import { basename, posix } from "node:path";
import type { ReadEntry } from "tar";
import { readRange, rethrowWithPath, UsageError } from "../../files/index.js";
import { convertFromPaddle } from "./paddle-layouts.js";
import { checkLength, LazyStateDict, type LazyTensor, type StateDict } from "./state-dict.js";

const HEADER_BYTES = 16;
const CONFIG = ".protobuf";
const MAX_CONFIG_BYTES = 2 ** 16;
/** An archive is read whole. */
const MAX_ARCHIVE_BYTES = 2 ** 31;

/** A file of a folder or of an archive. */
interface PaddleFile {
  readonly name: string;
  /** Names the file in messages. */
  readonly label: string;
  readonly size: number;
  /** The result has its ArrayBuffer to itself. */
  read(start: number, length: number): Promise<Buffer<ArrayBuffer>>;
}

/** Whether a file's first bytes are the header of a parameter. */
export const isRecord = (head: Buffer): boolean =>
  head.length >= 8 && head.readUInt32LE(0) < 16 && [4, 8].includes(head.readUInt32LE(4));

/** `path` is the one file, or the folder that holds `files`. */
export async function openPaddleFiles(path: string, files: readonly string[]): Promise<StateDict> {
  const members: PaddleFile[] = [];
  for (const file of files) {
    const stats = await stat(file).catch(rethrowWithPath(file));
    const read: PaddleFile["read"] = (start, length) => readRange(file, start, length);
    if (stats.isFile()) members.push({ name: basename(file), label: file, size: stats.size, read });
  }
  return readMembers(path, members);
}

export async function openPaddleArchive(file: string): Promise<StateDict> {
  const weights = await readMembers(file, await unpack(file));
  if (weights.tensors.size > 0) return weights;
  throw new UsageError(`${file}: the archive has none of Paddle's parameters; if it has other weights, unpack it`);
}

async function unpack(file: string): Promise<PaddleFile[]> {
  const { Parser } = await import("tar");
  const members = new Map<string, PaddleFile>();
  let total = 0;
  // A matrix of zeros would exceed any ratio, so only the total size is limited.
  const parser = new Parser({ strict: true, maxDecompressionRatio: Infinity });
  const input = createReadStream(file);
  const reading = new Promise<void>((resolve, reject) => {
    const refuse = (cause: string): void => reject(new UsageError(`${file}: ${cause}`));
    parser.on("entry", (entry: ReadEntry) => {
      const { size } = entry;
      const name = posix.basename(entry.path);
      if ((total += size) > MAX_ARCHIVE_BYTES)
        return refuse(`an archive may hold ${MAX_ARCHIVE_BYTES} bytes; unpack it, and give the folder`);
      if (!["File", "OldFile"].includes(entry.type) || name.startsWith(".")) return entry.resume();
      if (members.has(name)) return refuse(`holds ${name} twice; unpack it, and give the folder of one pass`);
      const bytes = Buffer.allocUnsafeSlow(size);
      let filled = 0;
      entry.on("data", (chunk) => (filled += chunk.copy(bytes, filled)));
      const read: PaddleFile["read"] = (start, length) =>
        Promise.resolve(Buffer.from(bytes.buffer.slice(start, start + length)));
      members.set(name, { name, label: `${file}: ${name}`, size, read });
    });
    parser.on("error", ({ message }: Error) => {
      const last = [...members.keys()].at(-1);
      refuse(`the archive is damaged or cut short${last === undefined ? "" : `, at or after ${last}`} (${message})`);
    });
    parser.on("end", resolve);
    input.on("error", reject).pipe(parser);
  });
  await reading.catch(rethrowWithPath(file)).finally(() => input.destroy());
  return [...members.values()];
}

async function readMembers(path: string, members: readonly PaddleFile[]): Promise<StateDict> {
  const configs = new Map(members.filter(({ name }) => name.endsWith(CONFIG)).map((member) => [member.name, member]));
  const records = new Map<string, LazyTensor>();
  const dims = new Map<string, number[]>();
  // A server's file is its whole shard, not a parameter.
  for (const member of members.filter(({ name }) => !configs.has(name) && !/^pserver\.\d+$/.test(name))) {
    const { name } = member;
    const config = configs.get(member.name + CONFIG);
    const head = await member.read(0, Math.min(member.size, HEADER_BYTES));
    // A pass folder also has the network's configuration, and a user may name a parameter anything.
    if (!isRecord(head) && !config && !/\.w(\d+|bias)$/.test(name)) continue;
    records.set(name, parseRecord(member, head));
    if (config) dims.set(name, await readDims(config));
  }
  const convert: StateDict["convert"] = (spec, network, names) =>
    convertFromPaddle({ records, dims }, spec, network, names);
  return Object.assign(new LazyStateDict(path, records), { convert });
}

function parseRecord(member: PaddleFile, head: Buffer): LazyTensor {
  const refuse = (cause: string): UsageError => new UsageError(`${member.label}: ${cause}`);
  if (head.length < HEADER_BYTES)
    throw refuse(`is cut short, with ${head.length} of the ${HEADER_BYTES} bytes of its header`);
  if (!isRecord(head))
    throw refuse(`expected the header of a Paddle parameter, found the bytes ${head.toString("hex")}`);
  const format = head.readUInt32LE(0);
  const width = head.readUInt32LE(4);
  const count = Number(head.readBigUInt64LE(8));
  if (format !== 0) throw refuse(`expected the format 0, found ${format}, which is one of MKL-DNN's layouts`);
  checkLength(member.label, count * width, member.size - HEADER_BYTES);
  return {
    dtype: "F32",
    shape: [count],
    async read(first, size) {
      const { buffer } = await member.read(HEADER_BYTES + first * width, size * width);
      return width === 4 ? buffer : new Float32Array(new Float64Array(buffer)).buffer;
    },
  };
}

/** Reads `dims`, field 9 of a ParameterConfig. */
async function readDims(config: PaddleFile): Promise<number[]> {
  const damaged = (): UsageError => new UsageError(`${config.label}: is not the configuration of a Paddle parameter`);
  if (config.size > MAX_CONFIG_BYTES) throw damaged();
  const { default: protobuf } = await import("protobufjs/light.js");
  const bytes = await config.read(0, config.size);
  const type = new protobuf.Type("ParameterConfig").add(new protobuf.Field("dims", 9, "uint64", "repeated"));
  try {
    return type.toObject(type.decode(bytes), { longs: Number, arrays: true }).dims as number[];
  } catch {
    throw damaged();
  }
}
