// A thread that scans LIBSVM lines in memory that it shares with the reader.

import { serveCalls } from "../../util/index.js";
import { PlainScanner, type ScanRequest } from "./libsvm-plain.js";

serveCalls(({ memory, ends }: ScanRequest) => new PlainScanner(memory).scan(ends));
