// SCULL_DEBUG shows what is compiled, and `onWait` sees every wait.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { afterEach, expect, onTestFinished, test, vi } from "vitest";
import * as t from "../../dist/compute/index.js";
import { describeOnDevices } from "../support/devices.js";
import { scratchFolder } from "../support/scratch.js";

afterEach(() => void (vi.unstubAllEnvs(), vi.restoreAllMocks()));

function assignments() {
  const [x, w] = [t.labelled("x", () => new t.Variable([3, 5])), t.labelled("w", () => new t.Variable([40, 5]))];
  const y = t.labelled("layer out", () => t.sum(t.exp(t.matmulNT(x, w)), [1]));
  return [t.assign(new t.Variable(y.shape), y)];
}

async function stderrOf(device: t.Device, setting?: string) {
  vi.stubEnv("SCULL_DEBUG", setting);
  const write = vi.spyOn(process.stderr, "write").mockReturnValue(true);
  await device.compile(assignments());
  const text = write.mock.calls.map(([chunk]) => chunk).join("");
  write.mockRestore();
  return text;
}

describeOnDevices("SCULL_DEBUG", (device, kind) => {
  test("1 prints the graph, and then each launch with its code", async () => {
    const [graph, ...launches] = (await stderrOf(device(), "1")).split("\n## Launch ");
    expect(graph.split("## Graph\n")[1].trimEnd().split("\n")).toEqual([
      "%0 = variable(): f32[3, 5]  # x",
      "%1 = variable(): f32[40, 5]  # w",
      "%2 = matmul(%0, %1): f32[3, 40]  # layer out",
      "%3 = exp(%2): f32[3, 40]  # layer out",
      "%4 = reduce<add, axes 1>(%3): f32[3, 1]  # layer out",
      "%5 = variable(): f32[3, 1]",
      "%5[0:] <- %4",
    ]);
    expect(launches.map((text) => text.split("\n")[0])).toEqual([
      "0: matmul 3 × 40 × 5 (layer out)",
      "1: reduce 3 of 40 (layer out)",
    ]);
    expect(launches[1]).toMatch(kind === "cpu" ? /^\(func [^]*f32x4\.mul/m : /exp\([^]*^@compute/m);
  });

  test.for([undefined, "", "0"])("%s prints nothing", async (setting) => {
    expect(await stderrOf(device(), setting)).toBe("");
  });

  test("a folder is made, and gets a file for each program", async () => {
    const path = join(scratchFolder(), "kernels");
    expect([await stderrOf(device(), path), await stderrOf(device(), path)]).toEqual(["", ""]);
    const texts = readdirSync(path).map((name) => readFileSync(join(path, name), "utf8"));
    expect(texts).toEqual([0, 1].map(() => expect.stringContaining("## Launch 1: reduce")));
  });

  test("a folder that cannot be made is refused", async () => {
    const path = join(scratchFolder({ file: "" }), "file");
    await expect(stderrOf(device(), path)).rejects.toThrow(/^SCULL_DEBUG: expected 1 or a folder/);
  });
});

describeOnDevices("onWait", (_, kind) => {
  test("gets each wait once, and gives its result", async () => {
    const onWait = vi.fn((wait) => wait);
    const device = await t.openDevice(kind, { threads: 1, onWait });
    onTestFinished(() => device.close());
    const x = new t.Variable([1]);
    const program = await device.compile([t.assign(x, t.add(x, 1))]);
    expect(onWait).not.toHaveBeenCalled();
    const shader = { threads: 1, writes: { x: "f32" }, main: "x[0] += 1f;", variables: { x } };
    const waits = [
      () => program.run(),
      () => (kind === "webgpu" ? (device as t.ShaderDevice).dispatch(shader, 1) : program.run()),
      () => device.finish(),
      () => device.readInto(x, 0, new Float32Array(1)),
      async () => expect([...(await device.read(x))]).toEqual([2]),
    ];
    for (const [i, wait] of waits.entries()) {
      await wait();
      expect(onWait).toHaveBeenCalledTimes(i + 1);
    }
  });
});
