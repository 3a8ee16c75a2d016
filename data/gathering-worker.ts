// One of the `GatheringThreads`.

import { serveCalls } from "../util/index.js";
import { gatherValues } from "./rows.js";
import type { Gathering } from "./batches.js";

serveCalls((gatherings: readonly Gathering[]) => {
  for (const { from, width, rows, to } of gatherings) gatherValues(from, width, rows, to);
});
