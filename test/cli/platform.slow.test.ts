// Commands on a machine with no usable GPU, and with nowhere to put their output.
import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { afterEach, beforeAll, describe, expect, test, vi } from "vitest";
import { MAIN, Workspace } from "../support/cli.js";
import { describeWithTwoDrivers } from "../support/programs.js";
import { heartFiles } from "../support/runs.js";

const work = new Workspace(heartFiles);
afterEach(() => void vi.unstubAllEnvs());
beforeAll(async () => void (await work.scull("train linear.yaml --out run").succeeds()));

test("the doctor says why Dawn does not load", async () => {
  work.write(
    "old.cjs",
    `const { dlopen } = process;
    process.dlopen = (module, file, ...rest) => {
      if (file.endsWith("dawn.node")) throw new Error("version GLIBCXX_3.4.30 not found");
      return dlopen(module, file, ...rest);
    };`,
  );
  vi.stubEnv("NODE_OPTIONS", `--require ${JSON.stringify(work.path("old.cjs"))}`);
  const { stdout } = await work.scull("doctor --device auto").succeeds();
  expect(stdout).toMatch(/No GPU is used: .*Dawn does not load on this system: version GLIBCXX_3.4.30 not found/);
});

describeWithTwoDrivers("with no GPU", () => {
  test.each(["train linear.yaml --out one", "train linear.yaml --trainers 2 --out two", "test run heart_scale"])(
    "%s gives the loader's reason once, and none of Dawn's lines",
    async (line) => {
      work.write(
        "icd.json",
        JSON.stringify({ file_format_version: "1.0.1", ICD: { library_path: "libabsent.so", api_version: "1.3.0" } }),
      );
      vi.stubEnv("VK_DRIVER_FILES", work.path("icd.json"));
      const { stdout, stderr } = await work.scull(`${line} --device auto`).succeeds();
      expect((stdout + stderr).match(/No GPU is used: no adapter was found \(.*libabsent\.so/g)).toHaveLength(1);
      expect(stdout + stderr).not.toMatch(/Warning|\.cpp/);
    },
  );

  test("a software adapter is named as the reason, with none of Dawn's lines", async () => {
    const { stderr } = await work.scull("test run heart_scale --device auto").succeeds();
    expect(stderr).toMatch(/^Using the CPU.*No GPU is used: only a software adapter.* takes\n$/);
  });
});

describe.runIf(process.platform === "linux")("output", () => {
  const shell = (line: string) =>
    spawnSync("sh", ["-c", `scull() { "$0" "${MAIN}" "$@"; }; ${line}`, process.execPath], {
      cwd: work.path(),
      encoding: "utf8",
    });

  test.each([
    "scull test run heart_scale --json --device cpu >/dev/full",
    "scull predict run heart_scale --device cpu >/dev/full",
    "scull predict run heart_scale --device cpu --out /dev/full --overwrite",
    "scull --version >/dev/full",
    "ulimit -f 1; scull train --help >cut.txt",
  ])("that cannot be written fails: %s", (line) => {
    const { status, stderr } = shell(line);
    expect([status, stderr.match(/cannot be written/g)?.length], stderr).toEqual([1, 1]);
  });

  test("that cannot be written does not cost a run its model", () => {
    expect(shell("scull train linear.yaml --device cpu --out full >/dev/full").status).toBe(1);
    expect(existsSync(work.path("full/model.safetensors"))).toBe(true);
  });

  test("that is empty can go anywhere", () => {
    expect(shell("scull predict run heart_scale --device cpu --out p.csv >/dev/full").status).toBe(0);
  });

  test("to a closed pipe is no failure", async () => {
    const command = work.scull("train linear.yaml --out closed");
    command.stopReading();
    expect((await command.succeeds()).stderr).toBe("");
    expect(existsSync(work.path("closed/model.safetensors"))).toBe(true);
  });
});
