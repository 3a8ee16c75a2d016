// The thread of a `NumberingThread`.

import { serveCalls } from "../util/index.js";
import { numberIds } from "./numbering.js";

serveCalls(numberIds);
