import { createRequire } from "node:module";

let manifest: { version: string } | undefined;

/** Read on use, not on import: a bundle has no package.json, and must load far enough to say what is wrong. */
export function packageVersion(): string {
  manifest ??= createRequire(import.meta.url)("../../package.json") as { version: string };
  return manifest.version;
}

/** The end of every error about versions. */
export const VERSION_RULE = "all processes of a job must run the same version";
