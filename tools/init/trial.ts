// Reads a drafted job's data as training will, so that the job which is written is known to start.

import { type Encoding, loadData, MOST_BAD_ROWS } from "../../data/index.js";
import { UsageError } from "../../files/index.js";
import type { Constraint } from "../../gradientmachine/index.js";
import { checkedNetworkOf, loadJob, type Override, usesOf } from "../../job/index.js";

/** The place and cause of each row that training would skip. Throws UsageError for whatever else it would refuse. */
export async function badRowsOf(
  job: object,
  jobFile: string,
  overrides: readonly Override[],
): Promise<readonly string[]> {
  const document = await loadJob(jobFile, overrides, job);
  const { data, inputs, train } = document.value;
  const constrain = (encoding: Encoding): Constraint[] => checkedNetworkOf(document, encoding).constraints;
  const spec = { data: { ...data, maxBadRows: MOST_BAD_ROWS }, inputs };
  try {
    const loaded = await loadData(spec, { seed: train.seed, uses: usesOf(document.value), constrain });
    await loaded.close();
    return loaded.badRows;
  } catch (error) {
    if (error instanceof UsageError && /\bset (?:data|inputs)\./.test(error.message))
      error.message += "\nGive that to scull init as --set KEY=VALUE";
    throw error;
  }
}
