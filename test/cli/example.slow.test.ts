// `scull example`, and the examples as they are once copied out.
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { copyExample, exampleNames } from "../../dist/cli/commands/example.js";
import { loadJob } from "../../dist/job/load.js";
import { Command } from "../support/cli.js";
import { root } from "../support/manual.js";
import { scratchFolder } from "../support/scratch.js";

const example = (folder: string, ...args: string[]): Command => new Command(folder, ["example", ...args]);

test("with no name, it lists every folder with its title", async () => {
  const { stdout } = await example(scratchFolder()).succeeds();
  const folders = readdirSync(join(root, "examples"), { withFileTypes: true }).filter((entry) => entry.isDirectory());
  expect(stdout.match(/^\S+/gm)).toEqual(folders.map(({ name }) => name).sort());
  expect(stdout).toMatch(/^digits +Handwritten digits$/m);
});

const jobs = exampleNames().filter((name) => existsSync(join(root, "examples", name, "job.yaml")));

test.for(jobs)("a copy of %s has the data that its job reads in the package", async (name) => {
  const folder = scratchFolder();
  await copyExample(name, folder);
  const filesFrom = async (examples: string): Promise<string[]> => {
    const { dir } = (await loadJob(join(examples, name, "job.yaml"), [])).value.data;
    return existsSync(dir) ? readdirSync(dir) : [];
  };
  expect(await filesFrom(folder)).toEqual(await filesFrom(join(root, "examples")));
});

test("an example with no job comes with the one that its commands train", async () => {
  const folder = scratchFolder();
  await copyExample("serving", folder);
  expect(readdirSync(folder).sort()).toEqual(["agaricus", "serving"]);
});

test("it replaces neither an example nor the one whose data it reads", async () => {
  const folder = scratchFolder({ "my work/digits/job.yaml": "edited" });
  expect(await example(folder, "digits", "my work").fails(2)).toContain(`${join("my work", "digits")} exists`);
  const { stdout } = await example(folder, "resnet", "my work").succeeds();
  expect(stdout).toContain(`Kept ${join("my work", "digits")}`);
  expect(existsSync(join(folder, "my work/resnet/job.yaml"))).toBe(true);
  expect(readFileSync(join(folder, "my work/digits/job.yaml"), "utf8")).toBe("edited");
});

test.for([
  [["../docs"], '"digits"'],
  [["digits", "file"], "not a directory"],
] as const)("%j is refused, and writes nothing", async ([args, cause]) => {
  const folder = scratchFolder({ file: "" });
  expect(await example(folder, ...args).fails(2)).toContain(cause);
  expect(readdirSync(folder)).toEqual(["file"]);
});
