// What `train`, `time` and `doctor` print, for programs and for people.
import { describe, expect, test } from "vitest";
import { Workspace } from "../support/cli.js";
import { describeWithWebGpu } from "../support/programs.js";
import { distance, heartFiles, metricsOf, trainHere } from "../support/runs.js";

const work = new Workspace(heartFiles);

describe.concurrent("on the CPU", () => {
  test("train --json prints JSON lines alone, and its results are kept as metrics", async () => {
    const command = work.scull("train job.yaml --json --out json --trainers 2 --pservers 1");
    expect((await command.succeeds()).stderr).toBe("");
    const [start, ...results] = command.events.filter(({ event }) => ["start", "pass", "done"].includes(event));
    const pid = expect.any(Number);
    expect(start).toMatchObject({
      event: "start",
      device: "cpu",
      processes: [
        { role: "trainer", index: 0, pid },
        { role: "trainer", index: 1, pid },
        { role: "pserver", index: 0, pid },
      ],
    });
    expect(results.map(({ pass, event }) => pass ?? event)).toEqual([1, 2, 3, 4, 5, "done"]);
    expect(results[4].cost).toBeLessThan(results[0].cost);
    expect(results[5].test).toEqual({
      cost: expect.closeTo(0.35, 1),
      accuracy: expect.closeTo(0.85, 1),
      auc: expect.closeTo(0.92, 1),
    });
    expect(metricsOf(work.path("json"))).toEqual(results);
  });

  test("train prints plain lines where there is no terminal", async () => {
    const { stdout } = await work.scull("train linear.yaml --out plain").succeeds();
    expect(stdout.replaceAll(/\d+\.\d+/g, "X").split("\n")).toEqual([
      "features: 13 features, with the indices 1 to 13",
      "Training 14 weights on 270 rows",
      "Using the CPU: WebAssembly SIMD on 1 thread",
      "pass 1/2: cost X (X s)",
      "pass 2/2: cost X (X s)",
      "test: cost X",
      "Saved in plain",
      "",
    ]);
  });

  test.each(["", "--trainers 2"])("train %s says that it is reading data that is slow to come", async (flags) => {
    const name = `slow${flags.length}`;
    work.write(
      `${name}.mjs`,
      `let wait = 2100;
      async function* reader() {
        await new Promise((resolve) => setTimeout(resolve, wait));
        wait = 0;
        yield* [{ x: 0, y: 0 }, { x: 1, y: 1 }];
      }
      export default {
        data: { format: "reader", reader, train: "heart_scale" },
        inputs: { x: { type: "dense" }, y: { type: "dense" } },
        layers: { out: { type: "fc", size: 1 } },
        cost: { type: "squaredError", label: "y" },
        optimizer: { type: "sgd" },
      };`,
    );
    const { stdout } = await work.scull(`train ${name}.mjs --out ${name} ${flags}`).succeeds();
    expect(stdout).toMatch(/^Reading heart_scale: \d rows?\nTraining/);
  });

  test.each(["", "--trainers 2"])("time %s gives the time of a step", async (flags) => {
    const command = work.scull(`time job.yaml --json ${flags}`);
    await command.succeeds();
    const { event, msPerStep, rowsPerSecond, bottleneck } = command.events.at(-1)!;
    expect(event).toBe("time");
    expect((rowsPerSecond * msPerStep) / 1000).toBeCloseTo(27);
    if (flags) {
      expect(bottleneck.server).toBeGreaterThan(0);
      expect(bottleneck.compute + bottleneck.wire + bottleneck.server).toBeCloseTo(msPerStep);
    } else expect(bottleneck).toBeUndefined();
    expect(await command.event("start")).not.toHaveProperty("out");
  });

  test("doctor names the device and checks it", async () => {
    const command = work.scull("doctor --json");
    await command.succeeds();
    const [device, ...checks] = command.events;
    expect(device).toMatchObject({ event: "device", device: "cpu", hardware: "WebAssembly SIMD on 1 thread" });
    expect(checks.map(({ check }) => check)).toEqual(expect.arrayContaining(["matrix product", "convolution"]));
    for (const { error, tolerance } of checks) expect(error).toBeLessThan(tolerance);
  });
});

describeWithWebGpu("on WebGPU", () => {
  test("a trainer and a server say so, keep the driver out of their JSON, and agree with the CPU", async () => {
    const devices = "--device webgpu --pservers 1 --pserver-device webgpu";
    const command = work.scull(`train linear.yaml --json --out gpu ${devices}`);
    await command.succeeds();
    expect((await command.event("start")).device).toBe("webgpu");
    await trainHere(work, "cpu", { job: "linear.yaml" });
    expect(await distance(work.path("gpu"), work.path("cpu"))).toBeLessThan(1e-4);
  });
});
