export { decimalsOf, shortestDecimal } from "./decimals.js";
export { type Contributions, contributionsOf } from "./linear/contributions.js";
export { inputsOf, inputWidthOf } from "./linear/inputs.js";
export { type LinearModel, loadLinearModel } from "./linear/model.js";
export { loadPredictor, Model, testFilesOf } from "./model.js";
export { notFiniteError, plainPrediction, type Prediction, type Predictor } from "./predictor.js";
export { loadWeights, withSavedModel } from "./saved-model.js";
