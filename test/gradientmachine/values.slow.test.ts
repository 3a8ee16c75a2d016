import { describeOn } from "../support/devices.js";
import { testCosts } from "./costs.js";
import { testEvaluators } from "./evaluators.js";
import { testGroups } from "./groups.js";

describeOn("webgpu", "costs", testCosts);
describeOn("webgpu", "recurrent groups", testGroups);
describeOn("webgpu", "evaluators", (device) => testEvaluators(device, [2]));
