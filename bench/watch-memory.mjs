// Loaded with --import. As its process ends, it writes its resident bytes to $MEMORY_LOGS/PID: the system's exact `peak`,
// and `bySecond`, the largest of ten samples in each second of the clock.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { isMainThread } from "node:worker_threads";

if (isMainThread) {
  const bySecond = {};
  setInterval(() => {
    const second = Math.floor(Date.now() / 1000);
    bySecond[second] = Math.max(bySecond[second] ?? 0, process.memoryUsage.rss());
  }, 100).unref();
  process.on("exit", () => {
    const peak = 1024 * process.resourceUsage().maxRSS;
    writeFileSync(join(process.env.MEMORY_LOGS, String(process.pid)), JSON.stringify({ peak, bySecond }));
  });
}
