// The public types: one self-contained file for each entry, which the committed reports describe.
import { execFile } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { beforeAll, describe, expect, test } from "vitest";
import { Workspace } from "../support/cli.js";
import { read, root } from "../support/manual.js";

const out = new Workspace().path();
const written = (path: string): string => readFileSync(join(out, path), "utf8");
const node = (...args: string[]) => promisify(execFile)(process.execPath, args, { cwd: root });

beforeAll(() => node("scripts/bundle-types.mjs", "--report", `--out=${out}`));

describe.for(["scull", "collective", "embedding", "tensor"])("%s", (entry) => {
  test("the API report is up to date", () => {
    const report = `api/reports/${entry}.api.md`;
    expect(written(report), `The public types have changed. If that is meant, run "npm run api"`).toBe(read(report));
  });

  test("the types need no other file, and take in no whole module", () => {
    expect(written(`dist/types/${entry}.d.ts`)).not.toMatch(/^import |\bimport\(|<reference |\bnamespace \w+ \{/m);
  });
});

test("the type Job agrees with the schema that checks jobs", async () => {
  const options = "--ignoreConfig --noEmit --strict --skipLibCheck --module nodenext --types node".split(" ");
  const { stdout } = await node("node_modules/typescript/bin/tsc", ...options, "test/package/job-type.mts").catch(
    (failure) => failure,
  );
  expect(stdout).toBe("");
});
