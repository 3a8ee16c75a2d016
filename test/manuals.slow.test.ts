// The code in the manual, in a project that depends on the package.
import { spawnSync } from "node:child_process";
import { appendFileSync, existsSync, mkdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { MAIN } from "./support/cli.js";
import { blocksOf, read, root } from "./support/manual.js";
import { copyOfPackage, scratchFolder } from "./support/scratch.js";

function runNode(files: Record<string, string>, ...args: string[]) {
  const cwd = scratchFolder(files);
  mkdirSync(join(cwd, "node_modules"));
  symlinkSync(root, join(cwd, "node_modules/scull"), "junction");
  symlinkSync(join(root, "examples"), join(cwd, "examples"), "junction");
  return spawnSync(process.execPath, args, { cwd, encoding: "utf8", timeout: 50_000 });
}

function expectPrintsItsComments(example: string): void {
  const { status, stdout, stderr } = runNode({ "example.mjs": example }, "example.mjs");
  expect(status, stderr).toBe(0);
  expect(stdout.trimEnd().split("\n")).toEqual([...example.matchAll(/; \/\/ (.*)/g)].map(([, line]) => line));
}

test.for(blocksOf(read("docs/api/training.md"), "js"))(
  "api: example %# prints what its comments say",
  expectPrintsItsComments,
);

const firstExampleOf = (page: string): string => blocksOf(read(`docs/api/${page}.md`), "js")[0];

test.for(["hash-table", "collectives"])("%s: the example prints what its comments say", (page) =>
  expectPrintsItsComments(firstExampleOf(page)),
);

test.for([
  ["hash-table", "copy.find([7])"],
  ["collectives", "ranks[0].allReduce([7])"],
  ["serving", "model.predict({}, { beam: 2 })"],
])("%s: the package's types accept the example, and not a wrong call", ([page, wrongCall]) => {
  const files = { "example.mts": `${firstExampleOf(page)}\n// @ts-expect-error\nawait ${wrongCall};\n` };
  const tsc = join(root, "node_modules/typescript/bin/tsc");
  const { status, stdout } = runNode(files, tsc, "--noEmit", "--strict", "--module", "nodenext", "example.mts");
  expect([status, stdout]).toEqual([0, ""]);
});

const ON_CPU = ["--device", "cpu", "--threads", "1"];

test("architecture: the layer, added to a file of layers, is one that jobs can name", () => {
  const copy = copyOfPackage();
  // A module in dist/ only re-exports its part of a chunk, so the copy is compiled anew.
  const tsc = join(root, "node_modules/typescript/bin/tsc");
  expect(runNode({}, tsc, "--project", root, "--noCheck", "--outDir", join(copy, "dist")).status).toBe(0);
  appendFileSync(join(copy, "dist/gradientmachine/layers/basic.js"), blocksOf(read("docs/architecture.md"), "ts")[0]);
  const job = {
    data: { format: "jsonl", train: "rows.jsonl" },
    inputs: { x: { type: "dense" }, y: { type: "dense" } },
    layers: { out: { type: "scale", input: "x", start: 3 } },
    cost: { type: "squaredError", label: "y" },
    optimizer: { type: "sgd", learningRate: 0.5 },
    train: { passes: 2 },
  };
  const files = { "job.json": JSON.stringify(job), "rows.jsonl": '{"x": [1, 1], "y": [1, -1]}' };
  const { stdout, stderr } = runNode(files, join(copy, "dist/cli/main.js"), "train", "job.json", ...ON_CPU);
  // The errors are 2 and 4, and a step halves each.
  expect(stdout.match(/(?<=: cost )\S+/g)?.map(Number), stderr).toEqual([10, 2.5]);
});

test("data: the reader gives a job its training and test rows", () => {
  const rest = `,
    inputs: { x: { type: "dense" }, label: { type: "class" } },
    layers: { out: { type: "fc", input: "x", size: 2 } },
    cost: { type: "crossEntropy", label: "label" },
    evaluators: ["accuracy"],
    optimizer: { type: "sgd", learningRate: 1 },
    train: { passes: 5 }`;
  const rowsOf = (...levels: number[]): string =>
    JSON.stringify(levels.map((level) => ({ readings: [level, -level], state: level > 0 ? "on" : "off" })));
  const files = {
    "job.mjs": blocksOf(read("docs/data.md"), "js")[0].replace("/* … */", rest),
    "train.json": rowsOf(-2, -1, 1, 2),
    "test.json": rowsOf(-3, 3),
  };
  const { stdout, stderr } = runNode(files, MAIN, "train", "job.mjs", ...ON_CPU);
  expect(stdout, stderr).toMatch(/ on 4 rows.*test: cost \S+, accuracy 1\.000/s);
});

/** The page's sample, as a function from a rank and its data to the communicator that it goes on with. */
const SURVIVE = `
  import { Communicator, createUniqueId } from "scull/collective";
  async function survive(one, data) {
    ${blocksOf(read("docs/api/collectives.md"), "js")[1]}
    return one;
  }`;

test.for([[[1]], [[0, 3]]])("collectives: the others shrink and go on when the ranks %j die", ([victims]) => {
  const files = {
    "victim.mjs": `
      import { Communicator } from "scull/collective";
      await Promise.all([${victims.join()}].map((rank) => Communicator.join(process.argv[2], rank, 4, { threads: 0 })));
      process.send("joined");`,
    "example.mjs": `${SURVIVE}
      import { fork } from "node:child_process";
      import { once } from "node:events";
      const id = await createUniqueId();
      const victim = fork("victim.mjs", [id]);
      const ranks = [0, 1, 2, 3].filter((rank) => ![${victims.join()}].includes(rank));
      const [, ...all] = await Promise.all([
        once(victim, "message"),
        ...ranks.map((rank) => Communicator.join(id, rank, 4, { threads: 0 })),
      ]);
      victim.kill("SIGKILL");
      await Promise.all(all.map(async (first) => {
        const [one, data] = [await survive(first, Float32Array.of(1)), Float32Array.of(1)];
        await one.allReduce(data);
        await one.close();
        console.log(data.join());
      }));`,
  };
  const { status, stdout, stderr } = runNode(files, "example.mjs");
  const left = 4 - victims.length;
  expect([status, stdout], stderr).toEqual([0, `${left}\n`.repeat(left)]);
});

test("collectives: the sample that shrinks passes on a fault that lost no rank", () => {
  const example = `${SURVIVE}
    const all = await Communicator.all(2, { threads: 0 });
    const ends = await Promise.allSettled(all.map((one) => survive(one, new Float32Array(1 + one.rank))));
    console.log(ends.map(({ reason }) => reason?.name).join());
    process.exit();`;
  const { stdout, stderr } = runNode({ "example.mjs": example }, "example.mjs");
  expect(stdout, stderr).toBe("CollectiveError,CollectiveError\n");
});

test("architecture: every file and folder that it names exists", () => {
  const paths = [...read("docs/architecture.md").matchAll(/`([a-z]+\/[\w./-]*)`/g)].map(([, path]) => path);
  expect(paths.length).toBeGreaterThan(50);
  expect(paths.filter((path) => !existsSync(join(root, path)))).toEqual([]);
});
