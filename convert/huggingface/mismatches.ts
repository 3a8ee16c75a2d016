// Finds where a job that was written for one checkpoint is given another.

import { resolve } from "node:path";
import { readTokenizerFiles, TOKENIZER_FILE } from "../../data/index.js";
import { UsageError } from "../../files/index.js";
import { differences, type Job } from "../../job/index.js";
import { isMapping } from "../../util/index.js";
import { layersOf } from "./model.js";
import { type Pretrained, readPretrained } from "./pretrained.js";

/** The options that change no prediction, or that are the job's to choose. */
const FREE_OPTIONS = ["input", "dropout", "rate", "recompute", "sparse", "paddingId", "block"];

/** Lines for the user. A folder of no known family has none, since the job is then all that describes it. */
export async function mismatchesWith(job: Job, folder: string): Promise<string[]> {
  const pretrained = await readPretrained(folder).catch((error: unknown) => {
    if (!(error instanceof UsageError)) throw error;
  });
  if (!pretrained) return [];
  const mismatches = [
    ...layerMismatches(job, pretrained),
    ...(pretrained.body.input.name === "text" ? await tokenizerMismatches(job, folder) : []),
  ];
  return mismatches.map((mismatch) => `${folder}: ${mismatch}. scull init --from drafts a job for this folder`);
}

/** Compares the layers that still have the names and types which their family gives them. */
function layerMismatches({ blocks }: Job, { body, head }: Pretrained): string[] {
  return Object.entries(layersOf(body, head, "").blocks).flatMap(([block, { layers }]) =>
    Object.entries(layers).flatMap(([name, expected]) => {
      const found = blocks[block]?.layers[name];
      if (!isMapping(found) || found.type !== expected.type) return [];
      return differences([expected, found]).flatMap(({ path, values: [wanted, own] }) =>
        wanted === undefined || FREE_OPTIONS.includes(path[0])
          ? []
          : `its config makes blocks.${block}.layers.${name}.${path.join(".")} ${JSON.stringify(wanted)}, but the job has ${JSON.stringify(own) ?? "none"}`,
      );
    }),
  );
}

async function tokenizerMismatches({ inputs, data }: Job, folder: string): Promise<string[]> {
  const paths = Object.values(inputs).flatMap((input) =>
    input.type === "subwords" && input.tokenizer !== undefined ? resolve(data.dir, input.tokenizer) : [],
  );
  const textOf = async (path: string): Promise<string> => (await readTokenizerFiles(path)).files[TOKENIZER_FILE];
  const mismatches: string[] = [];
  for (const path of new Set(paths))
    if (path !== resolve(folder) && (await textOf(path)) !== (await textOf(folder)))
      mismatches.push(`its tokenizer is not the job's, which is that of ${path}`);
  return mismatches;
}
