import { describeOn } from "../support/devices.js";
import { testCosts } from "./costs.js";
import { testEvaluators } from "./evaluators.js";

describeOn("webgpu", "costs", testCosts);
describeOn("webgpu", "evaluators", (device) => testEvaluators(device, [2]));
