import { createRequire } from "node:module";

const require = createRequire(import.meta.url);

/** grpc-js, loaded on first use: it takes a tenth of a second, and a trainer that is alone never needs it. */
export const grpc = (): typeof import("@grpc/grpc-js") => require("@grpc/grpc-js");
