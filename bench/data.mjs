// Times the loading of generated files, each in a new process as a run would have it, and prints a JSON line for each.
//   node bench/data.mjs [CASE]...
import { execFileSync } from "node:child_process";
import { mkdtempSync, readdirSync, rmSync, statSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { cases } from "./data-files.mjs";

const RUNS = 3;

async function measure(name, folder) {
  const { dataSchema, inputSchema, loadData } = await import("../dist/data/index.js");
  const { data, inputs } = cases[name];
  const spec = {
    data: dataSchema.parse({ ...data, dir: folder }),
    inputs: Object.fromEntries(Object.entries(inputs).map(([input, options]) => [input, inputSchema.parse(options)])),
  };
  const [began, cpuBefore] = [performance.now(), process.cpuUsage()];
  const loaded = await loadData(spec, { seed: 0 });
  const { user, system } = process.cpuUsage(cpuBefore);
  const seconds = (performance.now() - began) / 1000;
  await loaded.close();
  return { rows: loaded.train.count, seconds, cpuSeconds: (user + system) / 1e6 };
}

function bytesIn(folder) {
  const sizes = readdirSync(folder, { recursive: true }).map((name) => statSync(join(folder, name)));
  return sizes.reduce((sum, stats) => sum + (stats.isFile() ? stats.size : 0), 0);
}

const args = process.argv.slice(2);
if (args[0] === "--measure") {
  console.log(JSON.stringify(await measure(args[1], args[2])));
} else {
  for (const name of args.length > 0 ? args : Object.keys(cases)) {
    const folder = mkdtempSync(join(tmpdir(), "scull-bench-"));
    try {
      await cases[name].write(join(folder, cases[name].data.train));
      const run = () => JSON.parse(execFileSync(process.execPath, [process.argv[1], "--measure", name, folder]));
      const median = Array.from({ length: RUNS }, run).sort((a, b) => a.cpuSeconds - b.cpuSeconds)[RUNS >> 1];
      console.log(JSON.stringify({ name, megabytes: bytesIn(folder) / 1e6, ...median }));
    } finally {
      rmSync(folder, { recursive: true });
    }
  }
}
