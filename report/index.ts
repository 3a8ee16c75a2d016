export { type Classification, classify } from "./classification.js";
export { drawPage } from "./page.js";
export {
  addPoint,
  learningRateAt,
  type PassEvent,
  type Point,
  type Scalars,
  scalarsOf,
  scalarsOfPass,
} from "./scalars.js";
export { readSnapshot, type ReportSnapshot, SNAPSHOT_VERSION } from "./snapshot.js";
export { EventFile } from "./tensorboard.js";
