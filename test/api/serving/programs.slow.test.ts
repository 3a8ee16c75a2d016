// Programs that serve a model, in a project that depends on the package.
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { cpSync, readdirSync, readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { promisify } from "node:util";
import { build } from "rolldown";
import { beforeAll, expect, onTestFinished, test } from "vitest";
import { hasSignals, Workspace } from "../../support/cli.js";
import { trainHere } from "../../support/runs.js";

const root = join(import.meta.dirname, "../../..");
const [, example] = /```js\n(.*?)```/s.exec(readFileSync(join(root, "docs/api/serving.md"), "utf8"))!;

/** In this project, loading one of these ends the process with exit code 7. */
const TRAPS = ["webgpu", "@grpc/grpc-js", "@grpc/proto-loader", "@grpc/reflection", "grpc-health-check", "etcd3"];
TRAPS.push("@huggingface/tokenizers");

const work = new Workspace({
  ...Object.fromEntries(TRAPS.map((name) => [`node_modules/${name}/index.js`, "module.exports = process.exit(7);"])),
  "example.mjs": example,
});

beforeAll(async () => {
  for (const name of ["dist", "package.json"])
    cpSync(join(root, name), work.path("node_modules/scull", name), { recursive: true });
  const present = readdirSync(work.path("node_modules"));
  for (const name of readdirSync(join(root, "node_modules")))
    if (!name.startsWith(".") && !present.includes(name))
      symlinkSync(join(root, "node_modules", name), work.path("node_modules", name), "junction");
  cpSync(join(root, "examples/agaricus"), work.path("agaricus"), { recursive: true });
  await trainHere(work, "run", { job: "agaricus/job.yaml" });
});

/** Resolves only once the model's process has ended too, since that shares the program's standard output. */
const node = async (...args: string[]): Promise<string> =>
  (await promisify(execFile)(process.execPath, args, { cwd: work.path(), timeout: 50_000 })).stdout;

const program = (code: string): string[] => [
  "--input-type=module",
  "--eval",
  `import { loadModel } from "scull"; ${code}`,
];

function start(...args: string[]) {
  const child = spawn(process.execPath, args, {
    cwd: work.path(),
    detached: hasSignals,
    stdio: ["ignore", "pipe", "inherit"],
  });
  const closed = once(child, "close");
  onTestFinished(async () => void (child.kill("SIGKILL"), await closed));
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  return { child, closed, line: async (): Promise<string> => (await lines.next()).value };
}

test("the manual's example prints what its comments say, and loads neither Dawn nor gRPC nor etcd's client", async () => {
  const lines = (await node("example.mjs")).trimEnd().split("\n");
  expect(lines).toEqual([...example.matchAll(/; \/\/ (.*)/g)].map(([, line]) => line));
  await expect(node(...program('await loadModel("run", { device: "auto" });'))).rejects.toThrow(
    /ended with exit code 7/,
  );
});

test("a bundled program works with scull left external, and otherwise says to leave it so", async () => {
  work.write(
    "bundled.mjs",
    `import { loadModel } from "scull";
    loadModel("run").then((model) => model.predict({ features: "29:1" })).then(({ label }) => label, String).then(console.log);`,
  );
  work.write("bundles/child.js", "process.exit(7);");
  const outputOf = async (name: string, format: "esm" | "cjs", external: string[]): Promise<string> => {
    const output = { file: work.path("bundles", name), format, codeSplitting: false };
    await build({ input: work.path("bundled.mjs"), platform: "node", external, output, logLevel: "silent" });
    return node(output.file);
  };
  expect(await outputOf("external.mjs", "esm", ["scull"])).toBe("0\n");
  expect(await outputOf("whole.mjs", "esm", [])).toMatch(/^UsageError: .*bundled.*--external:scull/);
  expect(await outputOf("whole.cjs", "cjs", [])).toMatch(/^UsageError: .*bundled.*--external:scull/);
});

test("a program waits for its calls, and exits with a model that is idle", async () => {
  const code =
    'loadModel("run").then((model) => model.predict({ features: "29:1" })).then(({ label }) => console.log(label));';
  expect(await node(...program(code))).toBe("0\n");
});

test("the model's process ends when a program is killed in the middle of a call", async () => {
  const { child, closed, line } = start(
    ...program(`const model = await loadModel("run");
      console.log("ready");
      for (;;) await model.predict({ features: "29:1" });`),
  );
  expect(await line()).toBe("ready");
  child.kill("SIGKILL");
  expect(await line()).toBeUndefined();
  await closed;
});

test.runIf(hasSignals)("a program that handles Ctrl-C still gets answers", async () => {
  const { child, closed, line } = start(
    ...program(`const model = await loadModel("run");
      const alive = setInterval(() => {}, 1000);
      process.once("SIGINT", async () => (console.log((await model.predict({ features: "29:1" })).label), clearInterval(alive)));
      console.log("ready");`),
  );
  expect(await line()).toBe("ready");
  process.kill(-child.pid!, "SIGINT");
  expect([await line(), await closed]).toEqual(["0", [0, null]]);
});
