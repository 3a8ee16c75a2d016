// A table that is larger than any message, and than 2 GiB, goes from a file to servers and back twice.
import { readFileSync, rmSync } from "node:fs";
import { totalmem } from "node:os";
import { expect, test, vi } from "vitest";
import { hashWords } from "../../../dist/compute/index.js";
import { writeTensors } from "../../../dist/files/index.js";
import { parseAddress } from "../../../dist/rpc/index.js";
import { openSaved } from "../../../dist/checkpoint/saved.js";
import { Workspace } from "../../support/cli.js";
import { trainHere } from "../../support/runs.js";
import { startServers } from "../support.js";

const [ROWS, SIZE] = [38_200, 16_384];
const BYTES = 4 * ROWS * SIZE;

// The one step trains two new ids, and so must leave every other row as it was.
const work = new Workspace({
  "rows.csv": `id,label\n${ROWS},0\n${ROWS + 1},1\n`,
  "job.yaml": `data: { format: csv, train: rows.csv }
inputs:
  id: { type: ids }
  label: { type: class }
layers:
  embed: { type: embedding, input: id, size: ${SIZE}, capacity: 65536 }
  out: { type: fc, size: 1 }
cost: { type: logistic, label: label }
optimizer: { type: sgd }
init: { fresh: [out] }
`,
});

/** Random bits, subnormal numbers among them, but for the one that could make a value infinite. */
function rowOf(key: number, words: Uint32Array): Uint32Array {
  const seed = hashWords(0, key);
  for (let i = 0; i < SIZE; i++) words[i] = hashWords(seed, i) & ~(1 << 30);
  return words;
}

/** Trains in this process as far as the next checkpoint, and returns the sum of the servers' peak memory. */
async function untilCheckpoint(count: number, options: Parameters<typeof trainHere>[2]): Promise<number> {
  const { servers, connect } = await startServers(work, count);
  const join = { servers: connect.split(",").map((address) => parseAddress(address)), rank: 0 };
  const watch = ({ event }) => {
    if (event === "checkpoint") throw new Error("far enough");
  };
  await expect(trainHere(work, "run", { ...options, join, watch })).rejects.toThrow("far enough");
  let sum = 0;
  for (const server of servers) {
    await server.ended;
    sum += JSON.parse(readFileSync(work.path(String((await server.event("listening")).pid)), "utf8")).peak;
  }
  return sum;
}

test(
  "a 2.5 GB table is saved and restored bit for bit, with no second copy",
  { timeout: 900_000 },
  async ({ skip }) => {
    skip(!process.env.CI && totalmem() < 2 * BYTES, "needs 5 GB of memory");
    vi.stubEnv("NODE_OPTIONS", `--import ${new URL("../../../bench/watch-memory.mjs", import.meta.url)}`);
    vi.stubEnv("MEMORY_LOGS", work.path());
    const words = new Uint32Array(SIZE);
    function* chunks() {
      for (let key = 0; key < ROWS; key++) yield rowOf(key, words);
    }
    await writeTensors(work.path("first.safetensors"), [{ name: "embed.weight", shape: [ROWS, SIZE], chunks }], {});

    const peaks = [await untilCheckpoint(3, { init: "first.safetensors" })];
    rmSync(work.path("first.safetensors"));
    peaks.push(await untilCheckpoint(2, { reuse: "resume" }));
    for (const peak of peaks) {
      expect(peak).toBeGreaterThan(BYTES);
      expect(peak).toBeLessThan(1.3 * BYTES);
    }
    expect(1024 * process.resourceUsage().maxRSS, "the trainer's peak").toBeLessThan(0.2 * BYTES);

    const { metadata, tensors } = await openSaved(work.path("run/checkpoint.safetensors"), "checkpoint");
    const keys = Array.from(new BigUint64Array(await tensors.slice("embed.weight.keys", "U64")), Number);
    const changed: number[] = [];
    for (const [i, key] of keys.entries()) {
      const found = Buffer.from(await tensors.slice("embed.weight", "F32", i * SIZE, SIZE));
      if (key < ROWS && !found.equals(Buffer.from(rowOf(key, words).buffer))) changed.push(key);
    }
    await tensors.close();
    expect(metadata.position.step).toBe(1);
    expect(keys.toSorted((a, b) => a - b)).toEqual(Array.from({ length: ROWS + 2 }, (_, key) => key));
    expect(changed).toEqual([]);
  },
);
