// A software driver takes minutes to compile all of these.
import { describeOn } from "../support/devices.js";
import { testTrainingStep } from "./gradients.js";

describeOn("webgpu", "the training step", testTrainingStep);
