// The package as users get it: packed, or from a git URL, into an empty folder.
import { execFile } from "node:child_process";
import { copyFileSync, mkdirSync, readdirSync, readFileSync, statSync, symlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import { pathToFileURL } from "node:url";
import { promisify } from "node:util";
import { beforeAll, describe, expect, test } from "vitest";
import { Workspace } from "../support/cli.js";
import { read, root } from "../support/manual.js";
import { describeWithWebGpu } from "../support/programs.js";

const LIMIT_MS = 300_000;

const work = new Workspace();
const source = work.path("source");

async function run(cwd: string, program: string, ...args: string[]): Promise<string> {
  const env = { ...process.env, NODE_EXTRA_CA_CERTS: process.env.SCULL_TEST_CERTIFICATES };
  const running = promisify(execFile)(program, args, { cwd, env, timeout: LIMIT_MS });
  return (await running.catch(({ message, stdout }) => Promise.reject(new Error(message + stdout)))).stdout;
}

const node = (cwd: string, ...args: string[]) => run(cwd, process.execPath, ...args);
const npm = (cwd: string, ...args: string[]) => node(cwd, process.env.npm_execpath!, "--prefix", cwd, ...args);
/** As `npx scull`, which must not turn to the registry. */
const scull = (cwd: string, line: string) => npm(cwd, "exec", "--no", "--", "scull", ...line.split(" "));

// Packing builds, which would take dist/ from under the other tests. So both ways start from a commit of the working tree.
beforeAll(async () => {
  const repository = work.path("scull.git");
  const git = (...args: string[]) => run(root, "git", `--git-dir=${repository}`, `--work-tree=${root}`, ...args);
  await run(work.path(), "git", "init", "--bare", repository);
  await git("add", "--all");
  await git("-c", "user.name=scull", "-c", "user.email=", "commit", "--no-gpg-sign", "--no-verify", "--message=Tree");
  await run(work.path(), "git", "clone", repository, source);
}, LIMIT_MS);

const ways: Record<string, () => Promise<string[]>> = {
  async "npm pack"() {
    symlinkSync(join(root, "node_modules"), join(source, "node_modules"), "junction");
    const [{ filename }] = JSON.parse(await npm(source, "pack", "--json"));
    return [join(source, filename), "--ignore-scripts"];
  },
  "a git URL": async () => [`git+${pathToFileURL(work.path("scull.git"))}`],
};

describe.concurrent.for(Object.keys(ways))("installed from %s", { timeout: LIMIT_MS }, (way) => {
  const folder = work.path(way);
  const installed = join(folder, "node_modules/scull");
  let events: Record<string, any>[];

  beforeAll(async () => {
    mkdirSync(folder);
    await npm(folder, "install", "--prefer-offline", "--no-audit", "--no-fund", ...(await ways[way]()));
    await scull(folder, "example digits");
    const flags = "--trainers 2 --pservers 2 --set train.passes=6 --device cpu --threads 1 --out run --json";
    const lines = await scull(folder, `train examples/digits/job.yaml ${flags}`);
    events = lines
      .trim()
      .split("\n")
      .map((line) => JSON.parse(line));
  }, 2 * LIMIT_MS);

  test("npx scull trains an example on 2 trainers and 2 servers", () => {
    const { processes } = events.find(({ event }) => event === "start")!;
    expect(processes.map(({ role }) => role).sort()).toEqual(["pserver", "pserver", "trainer", "trainer"]);
    expect(events.at(-1)!.test.accuracy).toBeGreaterThan(0.95);
  });

  test("a strict TypeScript program compiles, with no DOM, and runs", async () => {
    // Node's types come with gRPC's packages.
    copyFileSync(join(import.meta.dirname, "program.mts"), join(folder, "program.mts"));
    const options =
      "--strict --declaration --skipLibCheck false --module nodenext --target es2022 --lib es2023 --types node";
    await node(folder, join(root, "node_modules/typescript/bin/tsc"), ...options.split(" "), "program.mts");
    expect(await node(folder, "program.mjs")).toBe("done\n");
  });

  test("it holds code, the manual and the examples, and data only beside its licence", () => {
    const files = readdirSync(installed, { recursive: true, encoding: "utf8" })
      .map((file) => file.replaceAll("\\", "/"))
      .filter((file) => !file.startsWith("node_modules/") && statSync(join(installed, file)).isFile());
    const loose = files.filter(
      (file) => !/^(dist\/.*\.js|dist\/types\/\w+\.d\.ts|proto\/\w+\.proto|docs\/.*|examples\/.*)$/.test(file),
    );
    expect(loose.sort()).toEqual(["CHANGELOG.md", "LICENSE", "README.md", "job.schema.json", "package.json"]);
    expect(files.reduce((bytes, file) => bytes + statSync(join(installed, file)).size, 0)).toBeLessThan(10e6);

    const withData = new Set(files.filter((file) => file.endsWith(".gz")).map(dirname));
    expect(withData).toContain("examples/digits");
    for (const data of withData)
      expect(readFileSync(join(installed, data, "README.md"), "utf8"), data).toContain("creativecommons.org/licenses/");
  });

  describeWithWebGpu("WebGPU", () => {
    test("Dawn loads, and scores the model as the CPU did", async () => {
      const { test: scores } = JSON.parse(await scull(folder, "test run --device webgpu --json"));
      expect(scores.cost).toBeCloseTo(events.at(-1)!.test.cost, 4);
    });
  });
});

test("the changelog has this version", () => {
  expect(read("CHANGELOG.md")).toContain(`\n## ${JSON.parse(read("package.json")).version}\n`);
});
