import { describeOn } from "../support/devices.js";
import { testCosts } from "./costs.js";
import { testEvaluators } from "./evaluators.js";
import { testGroups } from "./groups.js";

describeOn("cpu", "costs", testCosts);
describeOn("cpu", "recurrent groups", testGroups);
describeOn("cpu", "evaluators", (device) => testEvaluators(device, [1, 2, 7]));
