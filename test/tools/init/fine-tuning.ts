// Made-up rows that the tiny checkpoints' tokenizers can spell, and a folder that has them and the checkpoints.
import { cpSync } from "node:fs";
import { join } from "node:path";
import Papa from "papaparse";
import sharp from "sharp";
import { hashWords, range } from "../../../dist/compute/index.js";
import { Workspace } from "../../support/cli.js";
import { root } from "../../support/manual.js";

export const CHECKPOINTS = join(root, "test/fixtures/huggingface");

const THINGS = ["tea", "bread", "train", "road", "river"];
const STATES = ["good", "slow", "warm"];
const pick = (words: string[], row: number, seed: number): string => words[(hashWords(seed, row) >>> 8) % words.length];

/** A note says what state a thing is in. */
export const notes = (count: number) =>
  range(count).map((id) => {
    const [thing, state, other] = [pick(THINGS, id, 1), pick(STATES, id, 2), pick(THINGS, id, 3)];
    const note = `${pick(["the", "a", "no"], id, 4)} ${thing} ${pick(["by", "in", "and"], id, 5)} ${other} was ${state}`;
    return { id, note, thing, state, other };
  });

/** Dark, grey and light photos with noise, in a folder for each. */
export async function shades(folder: string, count: number): Promise<Record<string, Uint8Array>> {
  const files: Record<string, Uint8Array> = {};
  for (const i of range(count)) {
    const pixels = Uint8Array.from(range(12 * 12), (at) => 85 * (i % 3) + ((hashWords(i, at) >>> 8) % 80));
    const photo = sharp(pixels, { raw: { width: 12, height: 12, channels: 1 } });
    files[`${folder}/${["dark", "grey", "light"][i % 3]}/${i}.png`] = await photo.png().toBuffer();
  }
  return files;
}

export function workspaceWithCheckpoints(tables: Record<string, object[]> = {}): Workspace {
  const work = new Workspace();
  for (const [name, rows] of Object.entries(tables)) work.write(name, Papa.unparse(rows));
  cpSync(CHECKPOINTS, work.path(), { recursive: true, filter: (path) => !/recorded$|photos$/.test(path) });
  return work;
}
