// The JSON files that describe a checkpoint, from its folder or from a model that began as one.

import { join } from "node:path";
import type { z } from "zod";
import { parseSettings } from "../../checkpoint/index.js";
import { UsageError } from "../../files/index.js";

export class Settings {
  /** What scull makes of the files, where that is not just what they say. */
  readonly notes: string[] = [];

  /** `files` has each one's text, by its path in `folder`. */
  constructor(
    readonly folder: string,
    readonly files: Readonly<Record<string, string>>,
  ) {}

  has(name: string): boolean {
    return Object.hasOwn(this.files, name);
  }

  /** A file that is absent counts as one with no keys. */
  read<T>(name: string, schema: z.ZodType<T>): T {
    return parseSettings(join(this.folder, name), this.has(name) ? this.files[name] : "{}", schema);
  }

  /** The message, after the file's path. */
  about(name: string, message: string): string {
    return `${join(this.folder, name)}: ${message}`;
  }

  note(name: string, message: string): void {
    this.notes.push(this.about(name, message));
  }

  error(name: string, message: string): UsageError {
    return new UsageError(this.about(name, message));
  }
}
