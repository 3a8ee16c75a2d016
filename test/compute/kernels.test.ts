import { describeOn } from "../support/devices.js";
import { testKernels } from "./kernels.js";

describeOn("cpu", "kernels", testKernels);
