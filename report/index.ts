export { type Classification, classify } from "./classification.js";
export { drawPage } from "./page.js";
export {
  extend,
  learningRateAt,
  type PassEvent,
  type Point,
  type Scalars,
  scalarsOf,
  scalarsOfPass,
} from "./scalars.js";
export { readSnapshot, type Snapshot, VERSION } from "./snapshot.js";
export { EventFile } from "./tensorboard.js";
