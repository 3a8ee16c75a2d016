export { type Classification, summarizeDecisions } from "./classification.js";
export { drawPage } from "./page.js";
export { learningRateAt, type PassEvent, type Scalars, scalarsOf, scalarsOfPass } from "./scalars.js";
export { addPoint, type Point, readSnapshot, type ReportSnapshot, SNAPSHOT_VERSION } from "./snapshot.js";
export { EventFile } from "./tensorboard.js";
