// What scull makes of a CPU quota, of CUDA_VISIBLE_DEVICES, and of a driver that hides f16 overflow.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { cpuQuota } from "../../dist/compute/cores.js";
import { openDevice } from "../../dist/compute/index.js";
import { visibleShare } from "../../dist/compute/visible-devices.js";
import { whyNoMatrices } from "../../dist/compute/webgpu/mixed.js";
import { checkDevice } from "../../dist/tools/doctor.js";
import { describeOn } from "../support/devices.js";
import { scratchFolder } from "../support/scratch.js";

const V1 = "cgroup cgroup rw,cpu,cpuacct";
const V2 = "cgroup2 cgroup2 rw,nsdelegate";
const v1 = (quota: number) => ({ "cpu.cfs_quota_us": `${quota}\n`, "cpu.cfs_period_us": "100000\n" });

test.skipIf(process.platform === "win32").each([
  ["v2 in a container", "0::/", "/", V2, { "cpu.max": "250000 100000\n" }, 2.5],
  ["v2 with no quota", "0::/", "/", V2, { "cpu.max": "max 100000\n" }, Infinity],
  ["v2 under a stricter parent", "0::/a/b:c", "/", V2, { "a/cpu.max": "5000 10000", "a/b:c/cpu.max": "4 1" }, 0.5],
  ["v2 under a laxer parent", "0::/a/b:c", "/", V2, { "a/cpu.max": "8 1", "a/b:c/cpu.max": "4 1" }, 4],
  ["v1 in a container", "5:cpuset:/\n4:cpu,cpuacct:/docker/x\n0::/", "/docker/x", V1, v1(200000), 2],
  ["v1 with no quota", "4:cpu,cpuacct:/", "/", V1, v1(-1), Infinity],
  ["another controller", "4:cpu:/\n3:cpuset:/", "/", "cgroup cgroup rw,cpuset", v1(200000), Infinity],
  ["another's cgroup", "4:cpu,cpuacct:/docker/y", "/docker/x", V1, v1(200000), Infinity],
])("the CPU quota of %s", (_, cgroup, root, fileSystem, files, cores) => {
  const mounted = Object.entries(files).map(([name, text]) => [`a mount/${name}`, text]);
  const folder = scratchFolder({ cgroup, ...Object.fromEntries(mounted) });
  const mountPoint = join(folder, "a mount").replaceAll(" ", "\\040");
  const mounts = `1 0 8:1 / / rw - ext4 /dev/sda rw\n2 1 0:33 ${root} ${mountPoint} rw shared:9 - ${fileSystem}\n`;
  writeFileSync(join(folder, "mountinfo"), mounts);
  expect(cpuQuota(folder)).toBe(cores);
});

test("a system with no cgroups has no CPU quota", () => {
  expect(cpuQuota(scratchFolder())).toBe(Infinity);
});

test.each([
  [undefined, 2, "all"],
  ["1", 0, "all"],
  ["0", 1, "all"],
  ["1, 0", 2, "all"],
  ["0,1,2,3", 2, "all"],
  ["GPU-8932f937", 1, "all"],
  ["GPU-aa,GPU-bb", 2, "all"],
  ["", 1, "none"],
  ["-1", 2, "none"],
  ["NoDevFiles", 1, "none"],
  ["0", 2, "some"],
  ["1", 1, "some"],
  ["0,0", 2, "some"],
  ["1,2", 2, "some"],
  ["0,-1,1", 2, "some"],
  ["GPU-aa", 2, "some"],
  ["0,GPU-aa", 2, "some"],
  ["MIG-aa", 1, "some"],
])("CUDA_VISIBLE_DEVICES=%s allows, of %i GPUs, %s", (value, count, share) => {
  expect(visibleShare(value, count)).toBe(share);
});

test("on macOS and Windows, the want of mixed precision is put down to Dawn", () => {
  expect(whyNoMatrices("darwin")).toMatch(/^Dawn's Metal back end/);
  expect(whyNoMatrices("win32")).toMatch(/^Dawn's Direct3D 12 back end/);
});

/** Makes the shaders compiled in this test round toward the largest f16, wherever they call one of `conversions`. */
function saturate(...conversions: ("f16" | "vec4<f16>")[]) {
  const { prototype } = (globalThis as any).GPUDevice;
  const create = prototype.createShaderModule;
  prototype.createShaderModule = function (this: unknown, { code }: { code: string }) {
    for (const [i, type] of conversions.entries()) {
      if (!code.includes(`${type}(`)) continue;
      const wide = type.replace("16", "32");
      code = code.replaceAll(new RegExp(`(?<![\\w<])${type}\\((?!\\))`, "g"), `narrow${i}(`);
      code += `\nfn narrow${i}(x: ${wide}) -> ${type} { return ${type}(clamp(x, ${wide}(-65504), ${wide}(65504))); }`;
    }
    return create.call(this, { code });
  };
  onTestFinished(() => void (prototype.createShaderModule = create));
}

describeOn("webgpu", "f16 overflow", (device) => {
  test.for(["f16", "vec4<f16>"] as const)(
    "a driver whose %s saturates has no mixed precision",
    async (type, { skip }) => {
      skip(!process.env.CI && !device().precisions.includes("mixed"), "needs f16 subgroup matrices");
      expect(device().precisions).toEqual(["f32", "mixed"]);
      saturate(type);
      const saturating = await openDevice("webgpu");
      onTestFinished(() => saturating.close());
      expect(saturating.precisions).toEqual(["f32"]);
      await expect(saturating.compile([], "mixed")).rejects.toThrow("turns an f16 overflow into a finite number");
    },
  );

  test("the doctor notices one that only a product hides", async ({ skip }) => {
    skip(!process.env.CI && !device().precisions.includes("mixed"), "needs f16 subgroup matrices");
    saturate("f16", "vec4<f16>");
    // Mixed comes first, which spares the checks in f32.
    (device().precisions as string[]).reverse();
    onTestFinished(() => void (device().precisions as string[]).reverse());
    const { value } = await checkDevice(device()).next();
    expect(value).toMatchObject({ check: "f16 overflow", error: 1, passed: false });
  });
});
