// Files that are read whole, within a limit.
import { join } from "node:path";
import { expect, test } from "vitest";
import { readBounded } from "../../dist/files/index.js";
import { scratchFolder } from "../support/scratch.js";

test("a file may reach its limit but not pass it, and a folder is refused", async () => {
  const folder = scratchFolder({ full: "x".repeat(2048), over: "x".repeat(2049) });
  const read = (name: string) => readBounded(join(folder, name), "a token", 2048);
  expect(await read("full")).toHaveLength(2048);
  await expect(read("over")).rejects.toThrow("over: expected at most 2 KiB, found 2049 bytes");
  await expect(read(".")).rejects.toThrow("expected a token, found a folder");
});
