// From raw text and photos, an imported checkpoint gives what transformers gave.
import { join } from "node:path";
import { test } from "vitest";
import { describeOn } from "../../support/devices.js";
import { CHECKPOINTS, checkpoints, expectRecordedOutputs } from "./support.js";

describeOn("cpu", "transformers' outputs", (device) => {
  test.for(checkpoints)("%s", (name) => expectRecordedOutputs(join(CHECKPOINTS, name), device()));
});
