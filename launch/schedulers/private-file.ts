// The files of a launch, which may hold secrets.

import { writeFile } from "node:fs/promises";
import { blameFile } from "../../files/index.js";

/** Only its owner can read the file. Fails if there is one already. */
export const createPrivateFile = (file: string, text: string): Promise<void> =>
  writeFile(file, text, { flag: "wx", mode: 0o600 }).catch(blameFile(file));
