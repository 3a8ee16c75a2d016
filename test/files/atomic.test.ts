// Files that cannot be replaced, for the place that they are in.
import { join } from "node:path";
import { expect, test } from "vitest";
import { replaceFile, UsageError } from "../../dist/files/index.js";
import { scratchFolder } from "../support/scratch.js";

test.for([
  ["no folder", "absent/model"],
  ["a file for a folder", "plain/model"],
  ["too long a name", "x".repeat(300)],
])("a path with %s is the user's fault, and is named as it was given", async ([, name]) => {
  const file = join(scratchFolder({ plain: "" }), name);
  const replacing = replaceFile(file, (handle) => handle.writeFile("new"));
  await expect(replacing).rejects.toThrow(UsageError);
  await expect(replacing).rejects.toThrow(`${file}: `);
});
