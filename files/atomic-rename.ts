// Renames files and folders, which Windows refuses while a reader or a virus scanner has one of them open.
import { rename } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { hasCode } from "./system-errors.js";

const RETRY_MS = 10_000;
const PAUSE_MS = 50;

/** `check` runs before each try, and ends them by throwing. */
export async function renameWithRetries(from: string, to: string, check?: () => void): Promise<void> {
  const deadline = performance.now() + RETRY_MS;
  for (;;) {
    check?.();
    try {
      return await rename(from, to);
    } catch (error) {
      const mayBeOpen = process.platform === "win32" && hasCode(error, "EPERM", "EACCES", "EBUSY");
      if (!mayBeOpen || performance.now() > deadline) throw error;
    }
    await sleep(PAUSE_MS);
  }
}
