// Provokes each stated limit under a 256 MB heap, and prints the exit code, the seconds on the clock and of all threads, and the peak memory.
// After a build: node bench/refusals.mjs [PART OF A NAME...]
import { execFileSync, spawnSync } from "node:child_process";
import { mkdirSync, mkdtempSync, rmSync, truncateSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { cases } from "./refusal-cases.mjs";

const MAIN = fileURLToPath(new URL("../dist/cli/main.js", import.meta.url));
const SELF = fileURLToPath(import.meta.url);
const PREPARE = "--prepare";
const TARGET_SECONDS = 2;
const TIMEOUT_MS = 60_000;
const REPORT_USAGE = `import { writeSync } from "node:fs";
import { isMainThread } from "node:worker_threads";
if (isMainThread) process.on("exit", () => writeSync(1, "\\nusage " + JSON.stringify(process.resourceUsage())));`;

/** Writes a case's files into `folder`, and returns its command's arguments. */
export function prepare({ make }, folder) {
  return make((name, content) => {
    const file = join(folder, name);
    mkdirSync(dirname(file), { recursive: true });
    writeFileSync(file, typeof content === "number" ? "" : content);
    if (typeof content === "number") truncateSync(file, content);
  }, folder);
}

/** On Linux a child's peak memory starts at its parent's, so another process makes the large files. */
const prepareApart = ({ name }, folder) => JSON.parse(execFileSync(process.execPath, [SELF, PREPARE, name, folder]));

/** Runs one case in a folder of its own. A process that aborts reports no usage. */
export async function provoke(one) {
  const cwd = mkdtempSync(join(tmpdir(), "scull-"));
  try {
    const args = await (one.large ? prepareApart : prepare)(one, cwd);
    const flags = ["--max-old-space-size=256", "--import", `data:text/javascript,${encodeURIComponent(REPORT_USAGE)}`];
    const options = { cwd, encoding: "utf8", timeout: TIMEOUT_MS, killSignal: "SIGKILL", maxBuffer: 2 ** 26 };
    const beganMs = performance.now();
    const { status, signal, stdout, stderr } = spawnSync(process.execPath, [...flags, MAIN, ...args], options);
    const usage = JSON.parse(/\nusage (.*)$/.exec(stdout)?.[1] ?? "{}");
    const seconds = (performance.now() - beganMs) / 1000;
    const cpuSeconds = (usage.userCPUTime + usage.systemCPUTime) / 1e6;
    return { code: status ?? signal, message: stderr, seconds, cpuSeconds, peakMiB: usage.maxRSS / 1024 };
  } finally {
    rmSync(cwd, { recursive: true, force: true });
  }
}

const [script, ...wanted] = process.argv.slice(1);
if (script === SELF && wanted[0] === PREPARE) {
  const [, name, folder] = wanted;
  console.log(
    JSON.stringify(
      await prepare(
        cases.find((one) => one.name === name),
        folder,
      ),
    ),
  );
} else if (script === SELF) {
  console.log(
    "| Past the limit on | Exit code | Seconds | CPU, s | Peak, MiB | |\n| --- | --- | --- | --- | --- | --- |",
  );
  for (const one of cases.filter(({ name }) => wanted.length === 0 || wanted.some((part) => name.includes(part)))) {
    const { code, message, seconds, cpuSeconds, peakMiB } = await provoke(one);
    const isRefused = code === 2 && one.says.test(message);
    const remark = isRefused ? (seconds > TARGET_SECONDS ? "slow" : "") : JSON.stringify(message.slice(-240));
    console.log(
      `| ${one.name} | ${code} | ${seconds.toFixed(1)} | ${cpuSeconds.toFixed(1)} | ${peakMiB.toFixed(0)} | ${remark} |`,
    );
    if (!isRefused) process.exitCode = 1;
  }
}
