export { decimalsOf, shortest } from "./decimals.js";
export { type Contributions, contributionsOf } from "./linear/contributions.js";
export { collectExamples } from "./linear/examples.js";
export { type LinearModel, loadLinearModel } from "./linear/model.js";
export { type DataFiles, loadWeights, loadPredictor, Model, testFilesOf, withSavedModel } from "./model.js";
export { notFiniteError, plainPrediction, type Prediction, type Predictor } from "./predictor.js";
