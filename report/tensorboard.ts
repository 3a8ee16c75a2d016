// TensorBoard's event files: TFRecords that each hold a tensorflow.Event. Every start of a run writes a new one.

import { appendFileSync } from "node:fs";
import { readdir, rm } from "node:fs/promises";
import { createRequire } from "node:module";
import { join } from "node:path";
import type { Type } from "protobufjs";
import type { Scalars } from "./scalars.js";

const require = createRequire(import.meta.url);

const SCHEMA = `
  syntax = "proto2";
  message Event {
    optional double wallTime = 1;
    optional int64 step = 2;
    optional string fileVersion = 3;
    optional Summary summary = 5;
    optional SessionLog sessionLog = 7;
  }
  message Summary { repeated Value value = 1; }
  message Value { optional string tag = 1; optional float simpleValue = 2; }
  message SessionLog { optional int32 status = 1; }
`;
const SESSION_START = 1;

/** TensorBoard reads files in the order of their names. Ours hold a counter, not a time, since machines' clocks differ. */
const NAME = /^events\.out\.tfevents\.(\d+)\.scull$/;
const fileName = (number: number): string => `events.out.tfevents.${String(number).padStart(6, "0")}.scull`;

/** The first `write` creates the file and loads protobufjs, so that neither delays a run's first step. */
export class EventFile {
  #eventType?: Type;

  /**
   * Opens a file for a run that has done `step` steps. TensorBoard drops any later steps in the earlier files, which are
   * deleted unless this run `continues` theirs.
   */
  static async open(folder: string, step: number, continues: boolean): Promise<EventFile> {
    const earlier = (await readdir(folder)).filter((name) => NAME.test(name));
    if (!continues) for (const name of earlier) await rm(join(folder, name), { force: true });
    const last = earlier.reduce((max, name) => Math.max(max, Number(NAME.exec(name)![1])), 0);
    return new EventFile(join(folder, fileName(last + 1)), step + 1, !continues || earlier.length === 0);
  }

  private constructor(
    private readonly path: string,
    private readonly firstStep: number,
    /** Whether the run has no other event file. */
    readonly isFirst: boolean,
  ) {}

  /** Creates the file, unless `write` has. */
  create(): void {
    if (this.#eventType) return;
    this.#eventType = (require("protobufjs") as typeof import("protobufjs")).parse(SCHEMA).root.lookupType("Event");
    this.#append({ step: 0, fileVersion: "brain.Event:2" });
    this.#append({ step: this.firstStep, sessionLog: { status: SESSION_START } });
  }

  /** Synchronous, so that a checkpoint is never ahead of its run's events. */
  write(step: number, scalars: Scalars): void {
    this.create();
    this.#append({ step, summary: { value: scalars.map(([tag, simpleValue]) => ({ tag, simpleValue })) } });
  }

  #append(event: object): void {
    const data = this.#eventType!.encode({ wallTime: Date.now() / 1000, ...event }).finish();
    const length = Buffer.alloc(8);
    length.writeUInt32LE(data.length);
    appendFileSync(this.path, Buffer.concat([length, maskedCrc32c(length), data, maskedCrc32c(data)]));
  }
}

function maskedCrc32c(bytes: Uint8Array): Buffer {
  const crc = (require("crc-32/crc32c") as typeof import("crc-32")).buf(bytes);
  const masked = Buffer.alloc(4);
  masked.writeUInt32LE((((crc >>> 15) | (crc << 17)) + 0xa282ead8) >>> 0);
  return masked;
}
