// The file that a served model was loaded from. It stays open, so that it can be read again after its folder has been
// overwritten or removed.

import { closeSync, constants, openSync, read, readSync } from "node:fs";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";

const FILE_NAME = "model.safetensors";
/** A model's first bytes hold the checksum of the whole file, which loading verifies. */
const HEADER_BYTES = 1024;
const CHUNK_BYTES = 2 ** 20;
/** Windows cannot replace a file that is open, so holding it there would fail `scull train --overwrite`. */
const MAY_STAY_OPEN = process.platform !== "win32";

export class ModelFile {
  /** Empty if there was no file to read. The model's process then reports the error. */
  readonly #header: Buffer;
  #descriptor?: number;

  constructor(private readonly dir: string) {
    try {
      // Opening a named pipe would otherwise wait for its writer.
      this.#descriptor = openSync(join(dir, FILE_NAME), constants.O_RDONLY | constants.O_NONBLOCK);
      this.#header = readHeader(this.#descriptor);
    } catch {
      this.#header = Buffer.alloc(0);
      this.close();
    }
    if (!MAY_STAY_OPEN) this.close();
  }

  /** Whether the folder still holds the same model. */
  isInPlace(): boolean {
    const current = new ModelFile(this.dir);
    current.close();
    return current.#header.equals(this.#header);
  }

  /** Gives `use` a temporary folder that holds the model. */
  async withCopy<T>(use: (dir: string) => Promise<T>): Promise<T> {
    if (this.#descriptor === undefined || !readHeader(this.#descriptor).equals(this.#header))
      throw new Error(`${this.dir} no longer holds the model that was loaded; swap() loads the one that it holds now`);
    const copy = await mkdtemp(join(tmpdir(), "scull-model-"));
    try {
      await writeFile(join(copy, FILE_NAME), readChunks(this.#descriptor));
      return await use(copy);
    } finally {
      await rm(copy, { recursive: true, force: true });
    }
  }

  /** No copy may be under way. */
  close(): void {
    if (this.#descriptor !== undefined) closeSync(this.#descriptor);
    this.#descriptor = undefined;
  }
}

function readHeader(descriptor: number): Buffer {
  const bytes = Buffer.alloc(HEADER_BYTES);
  return bytes.subarray(0, readSync(descriptor, bytes, 0, HEADER_BYTES, 0));
}

async function* readChunks(descriptor: number): AsyncGenerator<Buffer> {
  for (let position = 0; ;) {
    const buffer = Buffer.alloc(CHUNK_BYTES);
    const { bytesRead } = await promisify(read)(descriptor, buffer, 0, CHUNK_BYTES, position);
    if (bytesRead === 0) return;
    yield buffer.subarray(0, bytesRead);
    position += bytesRead;
  }
}
