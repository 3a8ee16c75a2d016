// A job's `cluster`: its processes, and how they train together.

import { z } from "zod";
import { MAX_RANKS } from "../collective/index.js";
import { MAX_SECONDS, MAX_TRAINERS, modeNames, modes, outerSchema, wires } from "../pserver/index.js";
import { MAX_THREADS } from "../rpc/index.js";

const count = z.int().positive().max(MAX_TRAINERS);
const seconds = z.number().positive().max(MAX_SECONDS);

export const clusterSchema = z
  .strictObject({
    trainers: count.default(1).describe("The trainer processes. Also `--trainers`."),
    pservers: z
      .int()
      .min(0)
      .max(MAX_TRAINERS)
      .optional()
      .describe(
        "The parameter servers. Also `--pservers`. By default 1, or 0 for allReduce, or for one trainer without `outer`.",
      ),
    slices: count
      .optional()
      .describe(
        "Microbatches in a batch, for sync and allReduce. By default, as many as the run's first trainers. A resume keeps it.",
      ),
    restarts: z.int().min(0).max(1e6).default(10).describe("The most recoveries from a lost process or device."),
    lease: seconds.default(10).describe("The seconds for which a process may answer nothing before it counts as lost."),
    replaceWithin: z
      .number()
      .min(0)
      .max(MAX_SECONDS)
      .default(5)
      .describe("The seconds to wait for a lost trainer, before the others take over its slices."),
    minTrainers: count
      .optional()
      .describe("The fewest trainers that may continue. By default 1, or all if the result depends on their number."),
    recoveryTimeout: seconds
      .default(60)
      .describe("The most seconds that a recovery waits for a process that it needs."),
    mode: z.enum(modeNames).default("sync").describe("How trainers cooperate."),
    wire: z.enum(wires).default("f32").describe("How gradients, weights and tables' rows travel."),
    wireThreads: z
      .int()
      .min(0)
      .max(MAX_THREADS)
      .optional()
      .describe(
        "The threads for large transfers of a trainer, and of a server that it launches. By default up to 4, if there are cores to spare.",
      ),
    pullEarly: z
      .boolean()
      .optional()
      .describe(
        "For sync: whether weights come back while the gradient goes out. By default, for 1 MiB of weights or more on other machines. Never under `clipNorm`.",
      ),
    shardCheckpoints: z
      .boolean()
      .optional()
      .describe("Whether servers that reach the run's folder save their own state. By default, past 256 MiB."),
    period: z.int().positive().default(8).describe("For localSgd and elastic: the steps between exchanges."),
    outer: outerSchema
      .optional()
      .describe(
        "For localSgd: an optimizer that the servers apply to the trainers' mean move. It needs a `learningRate`.",
      ),
    fragments: z
      .int()
      .positive()
      .optional()
      .describe(
        "For localSgd: exchanges the weights in this many parts, in turn, while the steps go on. It must divide `period`.",
      ),
    elasticity: z
      .number()
      .positive()
      .max(1)
      .default(0.9)
      .describe("For elastic: the share of the way to the trainers' mean that an exchange moves the centre."),
    maxLag: z
      .int()
      .min(0)
      .max(1e6)
      .optional()
      .describe("For async: the most steps by which a gradient may be out of date. By default 1.5 for each trainer."),
    lagged: z
      .enum(["discard", "wait"])
      .default("discard")
      .describe("For async: whether a gradient past `maxLag` is dropped, or the other trainers wait for it."),
    timeout: seconds.default(300).describe("The most seconds that a process waits for another."),
  })
  .refine(({ trainers, pservers, mode }) => trainers === 1 || pservers !== 0 || modes[mode].connectsPeers, {
    path: ["pservers"],
    error: "expected at least 1 for several trainers, unless the mode is allReduce",
  })
  .refine(({ trainers, mode }) => trainers <= MAX_RANKS || !modes[mode].connectsPeers, {
    path: ["trainers"],
    error: `expected at most ${MAX_RANKS} for allReduce`,
  })
  .refine(({ pullEarly, mode }) => !pullEarly || mode === "sync", {
    path: ["pullEarly"],
    error: "expected only with `mode: sync`",
  })
  .refine(({ outer, mode }) => !outer || mode === "localSgd", {
    path: ["outer"],
    error: "expected only with `mode: localSgd`",
  })
  .refine(({ fragments, mode }) => !fragments || mode === "localSgd", {
    path: ["fragments"],
    error: "expected only with `mode: localSgd`",
  })
  .refine(({ fragments = 1, period }) => period % fragments === 0, {
    path: ["fragments"],
    error: "expected a number that divides `period`",
  })
  .refine(({ outer, pservers }) => !outer || pservers !== 0, {
    path: ["pservers"],
    error: "expected at least 1, to run the `outer` optimizer",
  });

export type Cluster = z.output<typeof clusterSchema>;

export function serverCount({ pservers, trainers, mode, outer }: Cluster): number {
  return pservers ?? Number(outer !== undefined || (trainers > 1 && !modes[mode].connectsPeers));
}

/** The slices in a batch: 1 if it is asynchronous, one for each trainer with local weights, and otherwise `slices`. */
export function slicesIn(cluster: Cluster, slices: number): number {
  const { isAsynchronous, hasLocalWeights } = modes[cluster.mode];
  return isAsynchronous ? 1 : hasLocalWeights ? cluster.trainers : slices;
}

/** Whether the result depends on the number of trainers. */
export const needsAllTrainers = ({ cluster }: { cluster: Cluster }): boolean =>
  modes[cluster.mode].hasLocalWeights ?? (cluster.wire === "bf16" && !modes[cluster.mode].isAsynchronous);

/** Whether each trainer is to hold its own files. */
export const splitsFiles = (data: object): boolean => "split" in data && data.split === "files";

/** The fewest trainers with which a job continues. If the files are split among them, all are needed. */
export function minTrainersOf({ cluster, data }: { cluster: Cluster; data: object }): number {
  if (splitsFiles(data)) return cluster.trainers;
  return Math.min(cluster.trainers, cluster.minTrainers ?? (needsAllTrainers({ cluster }) ? Infinity : 1));
}
