// Reads the data files that a run's folder names. The folder may be someone else's, and may name any file on this
// machine, so errors must not quote the files' contents.

import { OutOfMemoryError } from "../compute/index.js";
import { checkRereadable, type FileSet, listFiles, nameOf } from "../data/index.js";
import { UsageError } from "../files/index.js";

/** Runs `read`, and replaces an error that could quote the files with one that only names them. `usage` is how a command names one. */
export async function redactErrors<T>(
  folder: string,
  files: FileSet,
  read: () => Promise<T>,
  usage = "FILE",
): Promise<T> {
  checkRereadable(await listFiles(files));
  try {
    return await read();
  } catch (error) {
    if (!(error instanceof UsageError) || error instanceof OutOfMemoryError) throw error;
    throw new UsageError(
      `${nameOf(files)}, which the run names, does not fit its model. ` +
        `To see why, which may show a part of that file, name it yourself: scull test ${folder} ${usage}`,
    );
  }
}
