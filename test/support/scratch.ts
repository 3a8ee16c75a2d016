// Temporary folders that last for one test.
import { cpSync, mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { onTestFinished } from "vitest";
import { read, root } from "./manual.js";

/** A new folder that holds `files`, by relative path, and is removed when the current test ends. */
export function scratchFolder(files: Record<string, string | Uint8Array> = {}): string {
  const folder = mkdtempSync(join(tmpdir(), "scull-"));
  onTestFinished(() => rmSync(folder, { recursive: true, force: true, maxRetries: 3 }));
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), content);
  }
  return folder;
}

/** A second copy of the built package, which shares no module with the first but its dependencies. */
export function copyOfPackage(): string {
  const folder = scratchFolder({ "package.json": read("package.json") });
  cpSync(join(root, "dist"), join(folder, "dist"), { recursive: true, filter: (file) => !file.endsWith(".d.ts") });
  for (const name of ["node_modules", "proto", "examples"])
    symlinkSync(join(root, name), join(folder, name), "junction");
  return folder;
}
