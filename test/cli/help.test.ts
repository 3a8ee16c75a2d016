// Every command's help has an example, and every example parses.
import { expect, test } from "vitest";
import { faultOf, printedFor } from "../support/parser.js";

/** The entries under a heading of the help, less their descriptions. */
const listed = (help: string, heading: string): string[] =>
  new RegExp(`^${heading}:\\n((?:  .*\\n?)+)`, "m").exec(help)?.[1].match(/(?<=^  )\S+( \S+)*/gm) ?? [];

async function examplesFrom(command: string): Promise<[string, string[]][]> {
  const help = await printedFor([...command.split(" ").slice(1), "--help"]);
  const found: [string, string[]][] = [[command, listed(help, "Examples")]];
  for (const usage of listed(help, "Commands")) found.push(...(await examplesFrom(usage.replace(/ [<[].*/, ""))));
  return found;
}

const commands = await examplesFrom("scull");

test("the walk reaches commands within commands", () => {
  expect(commands.map(([name]) => name)).toEqual(expect.arrayContaining(["scull train", "scull launch slurm"]));
});

test.for(commands)("%s --help has an example of itself, and all its examples parse", async ([name, examples]) => {
  expect(examples.filter((line) => `${line} `.startsWith(`${name} `))).not.toEqual([]);
  for (const line of examples) expect(await faultOf(line)).toBeUndefined();
});

test.for([
  ["scull trian job.yaml", "Did you mean train?"],
  ["scull train", "Not enough non-option arguments"],
  ["scull train job.yaml --passes 3", "Unknown argument: passes"],
  ["scull train job.yaml --device gpu", '--device: expected one of auto, webgpu, cpu, found "gpu"'],
  ["scull train job.yaml --set passes", "PATH=VALUE"],
  ["scull launch slurm job.yaml", "Missing required argument: out"],
])("%s does not parse", async ([line, cause]) => {
  expect(await faultOf(line)).toContain(cause);
});
