// The files of a run's folder that its parameter servers know of, as well as its trainers.

import { stat } from "node:fs/promises";
import { join } from "node:path";

export type SavedKind = "model" | "checkpoint";

export const fileNameOf = (kind: SavedKind): string => `${kind}.safetensors`;

export const lockPath = (dir: string): string => join(dir, "lock");

/** The permissions for a file that a checkpoint names, which is as private as the checkpoint that the folder has. */
export async function checkpointModeIn(dir: string): Promise<number> {
  const { mode } = await stat(join(dir, fileNameOf("checkpoint"))).catch(() => ({ mode: 0o666 }));
  return mode & 0o777;
}
