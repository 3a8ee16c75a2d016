export { summarizeDecisions } from "./classification.js";
export { drawPage } from "./page.js";
export { summarizeEstimates } from "./regression.js";
export { learningRateAt, type PassEvent, type Scalars, scalarsOf, scalarsOfPass } from "./scalars.js";
export {
  addPoint,
  type HeadSummary,
  type Point,
  readSnapshot,
  type ReportSnapshot,
  SNAPSHOT_VERSION,
} from "./snapshot.js";
export { EventFile } from "./tensorboard.js";
