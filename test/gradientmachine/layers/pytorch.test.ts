// The layers and costs that PyTorch has too, against its values and gradients as record.py found them.
import { afterAll, beforeAll, test } from "vitest";
import { type Device, openDevice } from "../../../dist/compute/index.js";
import { expectModelAsRecorded, recordedModels } from "./models.js";
import { expectAsRecorded, recordings } from "./support.js";

let cpu: Device;
beforeAll(async () => void (cpu = await openDevice("cpu", { threads: 1 })));
afterAll(() => cpu.close());

test.for(recordings)("%s", async ([, recording]) => {
  await expectAsRecorded(recording);
  await expectAsRecorded(recording, cpu);
});

test.for(recordedModels)("%s", ([, model]) => expectModelAsRecorded(model, cpu));
