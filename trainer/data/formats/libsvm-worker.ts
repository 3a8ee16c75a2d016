// A thread that scans LIBSVM lines in memory that it shares with the reader.

import { parentPort } from "node:worker_threads";
import { PlainScanner, type ScanRequest } from "./libsvm-plain.js";

parentPort!.on("message", ({ memory, ends }: ScanRequest) =>
  parentPort!.postMessage(new PlainScanner(memory).scan(ends)),
);
