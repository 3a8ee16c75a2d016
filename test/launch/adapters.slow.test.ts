// Trainers and servers on several adapters: two software drivers, and one that poses as three GPUs of one model.
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { afterEach, beforeAll, beforeEach, expect, test, vi } from "vitest";
import { defaultAdapters } from "../../dist/compute/index.js";
import { type Command, Workspace } from "../support/cli.js";
import { describeWithPosingGpus, describeWithTwoDrivers } from "../support/programs.js";
import { distance, heartFiles, trainHere } from "../support/runs.js";

const { VK_DRIVER_FILES: lavapipe, SCULL_TEST_PLAIN_ICD: swiftShader } = process.env;
const work = new Workspace(heartFiles);
afterEach(() => void vi.unstubAllEnvs());

async function trainersOf(command: Command): Promise<{ pid: number; adapter?: number }[]> {
  await command.succeeds();
  return (await command.event("start")).processes.filter(({ role }: { role: string }) => role === "trainer");
}

async function adaptersOf(flags: string): Promise<{ name: string; pci?: string }[]> {
  const doctor = work.scull(`doctor --json --device auto ${flags}`);
  const { adapters } = await doctor.event("device");
  // Its checks of the kernels, which follow, take most of a minute on a software driver.
  doctor.kill();
  return adapters;
}

describeWithTwoDrivers("with lavapipe and SwiftShader", () => {
  const useBoth = () => void vi.stubEnv("VK_DRIVER_FILES", [lavapipe, swiftShader].join(delimiter));
  let [full, plain] = [-1, -1];
  beforeEach(useBoth);
  beforeAll(async () => {
    useBoth();
    const adapters = await adaptersOf("");
    [full, plain] = ["llvmpipe", "SwiftShader"].map((word) => adapters.findIndex(({ name }) => name.includes(word)));
    expect(adapters).toMatchObject([0, 1].map((index) => ({ index, software: true, selectable: true })));
  });

  test("a lone trainer takes the adapter that it is given, though it is software", async () => {
    for (const [adapter, name] of [
      [full, "llvmpipe"],
      [plain, "SwiftShader"],
    ]) {
      const command = work.scull(`train linear.yaml --json --device auto --adapter ${adapter} --out ${name}`);
      expect(await trainersOf(command)).toMatchObject([{ adapter }]);
      expect((await command.event("start")).hardware).toContain(name);
    }
  });

  test("so does a server", async () => {
    for (const [adapter, name] of [
      [full, "llvmpipe"],
      [plain, "SwiftShader"],
    ]) {
      const server = work.scull(`pserver --listen 127.0.0.1:0 --timeout 1 --device auto --adapter ${adapter}`);
      expect((await server.ended).stdout).toContain(name);
    }
  });

  test("trainers take a list in turn, and agree with the CPU", async () => {
    const command = work.scull(
      `train linear.yaml --json --device auto --trainers 3 --adapter ${plain},${full} --out list`,
    );
    expect((await trainersOf(command)).map(({ adapter }) => adapter)).toEqual([plain, full, plain]);
    await trainHere(work, "cpu", { job: "linear.yaml" });
    expect(await distance(work.path("list"), work.path("cpu"))).toBeLessThan(1e-4);
  });

  test("trainer 1 is on its own adapter, as its want of f16 shows", async () => {
    const flags = `--device auto --trainers 2 --adapter ${full},${plain} --set train.precision=mixed`;
    expect(await work.scull(`time linear.yaml ${flags}`).fails(2)).toMatch(/the device is .*SwiftShader/);
  });

  test("unasked, trainers take no software adapter", async () => {
    const command = work.scull("train linear.yaml --json --device auto --trainers 2 --out unasked");
    expect((await trainersOf(command)).map(({ adapter }) => adapter)).toEqual([undefined, undefined]);
    expect((await command.event("start")).device).toBe("cpu");
  });
});

describeWithPosingGpus("with three GPUs of one model", () => {
  const addresses = ["0000:1a:00.0", "0000:3b:00.0", "0000:c1:00.0"];
  const tags = ["pci-0000_1a_00_0", "pci-0000_3b_00_0", "pci-0000_c1_00_0"];

  beforeAll(() => {
    // Dawn has nothing to say of SwiftShader's limits.
    for (const [TAG, manifest] of [...tags.map((tag) => [tag, lavapipe!]), ["quiet", swiftShader!]]) {
      const { ICD } = JSON.parse(readFileSync(manifest, "utf8"));
      const DRIVER = ICD.library_path.replace(/^\./, dirname(manifest));
      const macros = Object.entries({ TAG, DRIVER, LOG: work.path("devices.log") });
      const [source, library] = [join(import.meta.dirname, "../fixtures/posing-gpu.c"), work.path(`${TAG}.so`)];
      execFileSync("cc", [
        "-shared",
        "-fPIC",
        ...macros.map(([key, text]) => `-D${key}="${text}"`),
        source,
        "-o",
        library,
        "-ldl",
      ]);
      work.write(
        `${TAG}.json`,
        JSON.stringify({ file_format_version: "1.0.1", ICD: { ...ICD, library_path: library } }),
      );
    }
    for (const address of addresses) work.write(`pci/${address}/class`, "0x030200\n");
    work.write(
      "pci.cjs",
      `const fs = require("node:fs");
      for (const name of ["existsSync", "readdirSync", "readFileSync"]) {
        const original = fs[name];
        fs[name] = (path, ...rest) => original(path.replace?.("/sys/bus/pci/devices", __dirname + "/pci") ?? path, ...rest);
      }
      require("node:module").syncBuiltinESMExports();`,
    );
  });

  beforeEach(() => {
    vi.stubEnv("VK_DRIVER_FILES", tags.map((tag) => work.path(`${tag}.json`)).join(delimiter));
    vi.stubEnv("NODE_OPTIONS", `--require ${JSON.stringify(work.path("pci.cjs"))}`);
  });

  /** Where the driver itself says that a process made its device. */
  const tagOf = ({ pid }: { pid: number }) =>
    new RegExp(`^${pid} (.*)`, "m").exec(readFileSync(work.path("devices.log"), "utf8"))![1];

  test("trainers spread over them by PCI address", async () => {
    vi.stubEnv("POSE_AS_LAYER", "1");
    const trainers = await trainersOf(work.scull("train linear.yaml --json --device auto --trainers 4 --out spread"));
    expect(trainers.map(({ adapter }) => adapter)).toEqual([0, 1, 2, 0]);
    expect(trainers.map(tagOf)).toEqual([...tags, tags[0]]);
  });

  test("the doctor lists them all while it uses one", async () => {
    vi.stubEnv("POSE_AS_LAYER", "1");
    expect((await adaptersOf("--adapter 2")).map(({ pci }) => pci)).toEqual(addresses);
  });

  test("CUDA_VISIBLE_DEVICES that names only some of NVIDIA's is refused, unless --adapter chooses", async () => {
    vi.stubEnv("POSE_AS_NVIDIA", "1").stubEnv("CUDA_VISIBLE_DEVICES", "1");
    for (const flags of ["--device webgpu", "--device auto --trainers 2"])
      expect(await work.scull(`time linear.yaml ${flags}`).fails(2)).toMatch(/DEVICES is "1".*--adapter.*\n  2: /s);
    const chosen = work.scull("train linear.yaml --json --device auto --adapter 0 --out chosen");
    expect(await trainersOf(chosen)).toMatchObject([{ adapter: 0 }]);
  });

  test.each([
    ["2,0,1", "1", { adapters: [{ index: 0 }, { index: 1 }, { index: 2 }] }],
    ["-1", "1", { reason: `CUDA_VISIBLE_DEVICES is "-1", which hides NVIDIA's GPUs` }],
    ["-1", undefined, { adapters: [{ index: 0 }, { index: 1 }, { index: 2 }] }],
  ])("CUDA_VISIBLE_DEVICES=%s is kept to, with POSE_AS_NVIDIA=%s", async (value, isNvidia, expected) => {
    vi.stubEnv("POSE_AS_NVIDIA", isNvidia).stubEnv("CUDA_VISIBLE_DEVICES", value);
    expect(await defaultAdapters("auto")).toMatchObject(expected);
  });

  test("Dawn does not warn of lavapipe when that is installed beside the GPU", async () => {
    vi.stubEnv("VK_DRIVER_FILES", [lavapipe, work.path("quiet.json")].join(delimiter));
    const command = work.scull("train linear.yaml --device auto --out quiet");
    expect(await command.succeeds()).toMatchObject({ stdout: expect.stringContaining("Using WebGPU"), stderr: "" });
  });

  test("without the layer, trainers share the first, and say so", async () => {
    const command = work.scull("train linear.yaml --json --device auto --trainers 2 --out shared");
    const trainers = await trainersOf(command);
    expect(trainers.map(({ adapter }) => adapter)).toEqual([0, 0]);
    expect(tagOf(trainers[0])).toBe(tagOf(trainers[1]));
    const note = await command.event("note", ({ message }) => message.includes("GPUs"));
    expect(note.message).toMatch(/^The 2 trainers can use only 1 of the 3 GPUs\n.*device-select layer/s);
  });
});
