// Has the servers write their shards to the run's folder themselves.

import { randomBytes } from "node:crypto";
import { DivergenceError } from "../../optimizers/index.js";
import { inBackground } from "../../util/index.js";
import { shardFileName } from "../shard-files.js";
import type { ServerCalls } from "./server-calls.js";

export interface ShardSave {
  /** The names of the files, by server. */
  readonly files: readonly string[];
  /** Resolves when all are on disk. */
  readonly written: Promise<unknown>;
}

/**
 * Resolves, between two steps, when the next may begin, or to nothing if some server cannot save. `lock` is the text of
 * the folder's lock, and `vectors` are the dense ones to save beside the tables.
 */
export async function saveShards(
  servers: readonly ServerCalls[],
  lock: string,
  vectors: readonly string[],
): Promise<ShardSave | undefined> {
  const answers = await Promise.all(servers.map((server) => server.call("SaveShard", { lock })));
  if (!answers.every(({ canSave }) => canSave)) return undefined;
  const tag = randomBytes(4).toString("hex");
  const { step } = servers[0].header;
  await Promise.all(servers.map((server) => server.call("SaveShard", { lock, tag, vectors: [...vectors] })));
  const written = inBackground(Promise.all(servers.map((server) => awaitShard(server, tag, step))));
  return { files: servers.map((_, shard) => shardFileName(step, tag, shard)), written };
}

async function awaitShard(server: ServerCalls, tag: string, step: number): Promise<void> {
  const { name, timeoutSeconds } = server;
  for (let progress = { bytes: -1, atMs: 0 }; ;) {
    const { bytes, isDone, failure, notFinite } = await server.call("SaveShard", { tag });
    if (notFinite) throw new DivergenceError(notFinite, step);
    if (failure) throw new Error(`${name} could not save its shard: ${failure}`);
    if (isDone) return;
    if (bytes > progress.bytes) progress = { bytes, atMs: performance.now() };
    if (performance.now() - progress.atMs > 1000 * timeoutSeconds)
      throw new Error(`${name} has written nothing of its shard for ${timeoutSeconds} s`);
  }
}
