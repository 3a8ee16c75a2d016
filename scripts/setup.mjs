// Makes a fresh clone ready to run: installs the locked packages if any is missing or out of date, then builds.
import { fail, installed, readJson, runNode } from "./tools.mjs";

const { packages } = readJson("package-lock.json");
const needed = Object.keys({ ...packages[""].dependencies, ...packages[""].devDependencies });

if (needed.some((name) => installed(name)?.version !== packages[`node_modules/${name}`].version)) {
  console.error("Installing packages...");
  const npm = process.env.npm_execpath ?? fail('Run this through npm, as "npm start" and "npm test" do.');
  runNode(npm, ["install", "--no-save", "--include=dev", "--no-audit", "--no-fund"]);
}
runNode("scripts/build.mjs", []);
