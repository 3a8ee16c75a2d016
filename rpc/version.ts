import { createRequire } from "node:module";

export const { version: VERSION } = createRequire(import.meta.url)("../../package.json") as { version: string };

/** The end of every error about versions. */
export const VERSION_RULE = "all processes of a job must run the same version";
