// A program that embeds scull keeps the V8 that it started with.
import { spawnSync } from "node:child_process";
import { expect, test } from "vitest";

const PROGRAM = `
  import { cachedDataVersionTag } from "node:v8";
  const digestOfFlags = cachedDataVersionTag();
  const t = await import(${JSON.stringify(new URL("../../dist/compute/index.js", import.meta.url))});
  const device = await t.openDevice("cpu", { threads: 2 });
  const [x, y] = [new t.Variable([8, 8]), new t.Variable([8, 8])];
  await device.allocate([x, y]);
  await (await device.compile([t.assign(y, t.matmulNT(t.exp(x), t.exp(x)))])).run();
  console.log((await device.read(y))[0], cachedDataVersionTag() === digestOfFlags);
  await device.close();
`;

test("the CPU back end leaves V8's flags as it found them", () => {
  const { stdout, stderr } = spawnSync(process.execPath, ["--input-type=module", "--eval", PROGRAM], {
    encoding: "utf8",
  });
  expect({ stdout, stderr }).toEqual({ stdout: "8 true\n", stderr: "" });
});
