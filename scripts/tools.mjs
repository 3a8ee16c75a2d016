// Runs the project's development tools through Node itself, so that no script depends on a shell.
import { spawnSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";

export const root = join(import.meta.dirname, "..");

export const readJson = (...path) => JSON.parse(readFileSync(join(root, ...path), "utf8"));

/** The package.json of an installed package, if it is installed. */
export function installed(name) {
  const manifest = join("node_modules", name, "package.json");
  return existsSync(join(root, manifest)) ? readJson(manifest) : undefined;
}

export function fail(message) {
  console.error(message);
  process.exit(1);
}

/** Runs a script, and ends this process if it fails. Its output goes to standard error, clear of scull's own. */
export function runNode(script, args) {
  const { status, error } = spawnSync(process.execPath, [script, ...args], { cwd: root, stdio: ["ignore", 2, 2] });
  if (error) throw error;
  if (status !== 0) process.exit(status ?? 1);
}

/** Runs the command `bin` of the package `name`. */
export function runTool(name, bin, args) {
  const { bin: bins } = installed(name) ?? fail(`${name} is not installed: run "npm ci --include=dev".`);
  runNode(join(root, "node_modules", name, typeof bins === "string" ? bins : bins[bin]), args);
}
