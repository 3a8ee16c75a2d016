// What a check of gradients leaves open.
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { openDevice } from "../../dist/compute/index.js";
import { Scratch } from "../../dist/data/datasets/scratch.js";
import { checkJobGradients } from "../../dist/tools/index.js";
import { parseOverride } from "../../dist/job/index.js";
import { heartFiles } from "../support/runs.js";
import { scratchFolder } from "../support/scratch.js";

test("a job that is refused after its data has been read closes its scratch file", async () => {
  const [device, closing] = [await openDevice("cpu", { threads: 1 }), vi.spyOn(Scratch.prototype, "close")];
  onTestFinished(() => (closing.mockRestore(), device.close()));
  const jobFile = join(scratchFolder(heartFiles), "job.yaml");
  const overrides = ["data.memoryMiB=0.004", "train.patience=2"].map(parseOverride);
  await expect(checkJobGradients({ jobFile, overrides, device: "cpu" }, device).next()).rejects.toThrow(
    "needs data.validation",
  );
  expect(closing).toHaveBeenCalledOnce();
});
