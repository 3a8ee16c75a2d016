export { blameFile, replaceFile, UsageError } from "../files/index.js";
export { checkJob } from "./checkgrad.js";
export { compareRuns, type RunSummary } from "./comparison.js";
export { decimalsOf, shortest } from "./decimals.js";
export { type Description, describeJob } from "./description.js";
export { examine } from "./doctor.js";
export { draftJob } from "./draft/write.js";
export { Engine } from "./engine/engine.js";
export type { PlacedNetwork } from "./engine/network.js";
export type { RunEvent } from "./events.js";
export { type Override, parseOverride } from "./job/document.js";
export { withReading } from "./job/reading.js";
export type { jobSchema } from "./job/schema.js";
export { copyOfJob } from "./job/source.js";
export { type Contributions, contributionsOf } from "./linear/contributions.js";
export { type LinearModel, loadLinearModel } from "./linear/model.js";
export { toXgboost } from "./linear/xgboost/export.js";
export { importXgboost } from "./linear/xgboost/import.js";
export { type DataFiles, Model } from "./model.js";
export { writeNpyFolder } from "./npy-folder.js";
export { plainPrediction, type Prediction } from "./predictor.js";
export type { RunRequest } from "./preparation.js";
export type { Profile, Stretch } from "./profile.js";
export { serversOfRun } from "./run/servers.js";
export { UnsavedStopError } from "./failures.js";
export { runJob } from "./run-job.js";
export { checked } from "./job/validate.js";
export { ServedModel } from "./served-model.js";
export { type Launch, type LaunchRequest, planKubernetes, planSlurm } from "./schedulers/index.js";
export { importWeights } from "./weights/import.js";

/** Loads etcd's client only when it is wanted. */
export const etcd = (): Promise<typeof import("./etcd/directory.js")> => import("./etcd/directory.js");

/** Loads protobufjs only when it is wanted. */
export const onnx = (): Promise<typeof import("./onnx/export.js")> => import("./onnx/export.js");
