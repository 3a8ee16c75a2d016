// A software driver takes minutes to compile all of these.
import { describeOn } from "../support/devices.js";
import { testKernels } from "./kernels.js";

describeOn("webgpu", "kernels", testKernels);
