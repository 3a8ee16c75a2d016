import { describeOn } from "../support/devices.js";
import { testTable, testTrainingStep } from "./gradients.js";

testTable();
describeOn("cpu", "the training step", testTrainingStep);
