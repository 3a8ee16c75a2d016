export { decimalsOf, shortest } from "./decimals.js";
export { type Contributions, contributionsOf } from "./linear/contributions.js";
export { examplesOf } from "./linear/examples.js";
export { type LinearModel, loadLinearModel } from "./linear/model.js";
export { type DataFiles, loadModel, loadPredictor, Model, testFilesOf, withSavedModel } from "./model.js";
export { overflow, plainPrediction, type Prediction, type Predictor } from "./predictor.js";
