export { decimalsOf, shortest } from "./decimals.js";
export { type Contributions, contributionsOf } from "./linear/contributions.js";
export { examplesOf } from "./linear/examples.js";
export { type LinearModel, loadLinearModel } from "./linear/model.js";
export { type DataFiles, loadModel, Model, overflow, testFilesOf, withSavedModel } from "./model.js";
export { plainPrediction, type Prediction } from "./predictor.js";
export { ServedModel } from "./served-model.js";
