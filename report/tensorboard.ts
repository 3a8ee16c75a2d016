// TensorBoard's event files: TFRecords that each hold a tensorflow.Event. Every start of a run writes a new one.

import { appendFileSync } from "node:fs";
import { readdir, rm } from "node:fs/promises";
import { createRequire } from "node:module";
import { join } from "node:path";
import type { Writer } from "protobufjs/minimal.js";
import type { Scalars } from "./scalars.js";

const require = createRequire(import.meta.url);

/** TensorBoard reads them in the order of their names. They are counted, since machines' clocks differ. */
const NAME = /^events\.out\.tfevents\.(\d+)\.scull$/;
const nameOf = (number: number): string => `events.out.tfevents.${String(number).padStart(6, "0")}.scull`;

const VARINT = 0;
const FIXED_64 = 1;
const DELIMITED = 2;
const FIXED_32 = 5;
const key = (field: number, wireType: number): number => (field << 3) | wireType;

const EVENT = {
  wallTime: key(1, FIXED_64),
  step: key(2, VARINT),
  fileVersion: key(3, DELIMITED),
  summary: key(5, DELIMITED),
  sessionLog: key(7, DELIMITED),
};
const SUMMARY = { value: key(1, DELIMITED) };
const VALUE = { tag: key(1, DELIMITED), simpleValue: key(2, FIXED_32) };
const SESSION_LOG = { status: key(1, VARINT) };
const START = 1;

export class EventFile {
  readonly #protobuf = require("protobufjs/minimal.js") as typeof import("protobufjs/minimal.js");
  readonly #crc32c = require("crc-32/crc32c") as typeof import("crc-32");

  /**
   * For a run that has done `step` steps. TensorBoard forgets any later ones in the earlier files, which are deleted
   * unless this run `continues` theirs.
   */
  static async open(folder: string, step: number, continues: boolean): Promise<EventFile> {
    const earlier = (await readdir(folder)).filter((name) => NAME.test(name));
    if (!continues) for (const name of earlier) await rm(join(folder, name), { force: true });
    const last = earlier.reduce((most, name) => Math.max(most, Number(NAME.exec(name)![1])), 0);
    const file = new EventFile(join(folder, nameOf(last + 1)), !continues || earlier.length === 0);
    file.#append(0, (event) => event.uint32(EVENT.fileVersion).string("brain.Event:2"));
    file.#append(step + 1, (event) =>
      event.uint32(EVENT.sessionLog).fork().uint32(SESSION_LOG.status).int32(START).ldelim(),
    );
    return file;
  }

  private constructor(
    private readonly path: string,
    /** Whether it is the run's only one. */
    readonly isFirst: boolean,
  ) {}

  write(step: number, scalars: Scalars): void {
    this.#append(step, (event) => {
      event.uint32(EVENT.summary).fork();
      for (const [tag, value] of scalars)
        event
          .uint32(SUMMARY.value)
          .fork()
          .uint32(VALUE.tag)
          .string(tag)
          .uint32(VALUE.simpleValue)
          .float(value)
          .ldelim();
      return event.ldelim();
    });
  }

  /** At once, so that a checkpoint is never ahead of its run's events. */
  #append(step: number, fill: (event: Writer) => Writer): void {
    const event = this.#protobuf.Writer.create()
      .uint32(EVENT.wallTime)
      .double(Date.now() / 1000);
    const data = fill(event.uint32(EVENT.step).int64(step)).finish();
    const length = Buffer.alloc(8);
    length.writeUInt32LE(data.length);
    appendFileSync(this.path, Buffer.concat([length, this.#checksum(length), data, this.#checksum(data)]));
  }

  /** TFRecord's masked CRC-32C. */
  #checksum(bytes: Uint8Array): Buffer {
    const crc = this.#crc32c.buf(bytes);
    const masked = Buffer.alloc(4);
    masked.writeUInt32LE((((crc >>> 15) | (crc << 17)) + 0xa282ead8) >>> 0);
    return masked;
  }
}
