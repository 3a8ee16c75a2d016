// What `scull launch` writes, with no scheduler.
import { execFileSync } from "node:child_process";
import { readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { parseAllDocuments } from "yaml";
import { shellQuote } from "../../../dist/launch/schedulers/command-lines.js";
import { reservePort } from "../../../dist/launch/schedulers/slurm/ports.js";
import { importing, startChild } from "../../support/child.js";
import { describeWith } from "../../support/programs.js";
import { heartFiles } from "../../support/runs.js";
import { scratchFolder } from "../../support/scratch.js";
import { AWKWARD, hasProgram, KUBERNETES, launch, MORE_AWKWARD, SLURM } from "./support.js";

async function dryRun(line: string, more: string[] = [], files: Record<string, string> = heartFiles): Promise<string> {
  const folder = scratchFolder(files);
  const { stdout, refusal } = await launch(folder, `${line} --insecure --dry-run`, more);
  expect(refusal).toBeUndefined();
  expect(readdirSync(folder).sort()).toEqual(Object.keys(files).sort());
  return stdout;
}

const objectsIn = (text: string): any[] =>
  parseAllDocuments(text, { version: "1.1" }).map((document) => document.toJS());
const containerOf = (job: any) => job.spec.template.spec.containers[0];

describe("a batch script", () => {
  test("asks for what the flags say", async () => {
    const line =
      "--trainers 4 --nodes 2 --gpus 1 --gpu-type a100 --cpus 3 --memory 8G --time 1-00:30 --partition p --account a";
    const script = await dryRun(`${SLURM} ${line}`, ["--sbatch=--exclusive", '--sbatch=--comment=a "b" \\ #c']);
    expect(script.match(/(?<=^#SBATCH )(?!--output).*/gm)!.join(" ")).toBe(
      "--job-name=scull --partition=p --account=a --time=1-00:30 --nodes=2 --ntasks=4 --cpus-per-task=3 " +
        '--gpus-per-task=a100:1 --mem=8G --open-mode=append --exclusive --comment="a \\"b\\" \\\\ #c"',
    );
    expect(script).toContain("srun --ntasks=4 --cpus-per-task=3 --gpus-per-task=a100:1 ");
    expect(script).toContain("--device=webgpu\n  --threads=3\n");
  });

  test.for([
    ["sync", 1, false],
    ["allReduce", 0, true],
    ["async", 1, false],
    ["localSgd", 1, false],
    ["elastic", 1, false],
  ])("for %s has %i servers", async ([mode, servers, hasRendezvous]) => {
    const script = await dryRun(`${SLURM} --trainers 2 --set cluster.mode=${mode}`);
    expect([script.includes(`--servers=${servers}\n`), script.includes("--rendezvous\n")]).toEqual([
      true,
      hasRendezvous,
    ]);
  });
});

describeWith("bash", process.platform !== "win32" && hasProgram("bash", "--version"))("Bash", () => {
  test("reads each quoted word as it was, from one line", () => {
    const texts = ["", "~", "*", "{a,b}", "!a", "a\\", "'\n'", "\x01f", AWKWARD, MORE_AWKWARD];
    const line = `printf '%s\\0' ${texts.map(shellQuote).join(" ")}`;
    expect(line).not.toMatch(/[\r\n]/);
    expect(execFileSync("bash", ["-c", line], { cwd: scratchFolder(), encoding: "utf8" }).split("\0")).toEqual([
      ...texts,
      "",
    ]);
  });
});

test("a port is one process's until it ends, though nothing listens there", async () => {
  const holder = startChild(`const { reservePort } = ${importing("launch/schedulers/slurm/ports")};
    process.stdout.write(await reservePort() + "\\n"); process.stdin.resume();`);
  const port = Number(await holder.line());
  expect(await reservePort(port)).not.toBe(port);
  await holder.kill();
  expect(await reservePort(port)).toBe(port);
});

describe("manifests", () => {
  test("give each trainer its rank, the servers, a GPU and the volumes", async () => {
    const objects = objectsIn(await dryRun(`${KUBERNETES} --trainers 3 --pservers 2 --gpus 1 --memory 2Gi --data no`));
    expect(objects.map(({ kind }) => kind).join()).toBe("ConfigMap,PersistentVolumeClaim,Service,Job,Job");
    const [, claim, service, servers, trainers] = objects;
    expect([claim.spec.accessModes, service.spec.clusterIP]).toEqual([["ReadWriteMany"], "None"]);
    expect([servers.spec.completions, trainers.spec.completions]).toEqual([2, 3]);
    expect(containerOf(trainers).args).toEqual(
      expect.arrayContaining([
        '--set=data.dir="/data/no"',
        "--set=cluster.recoveryTimeout=900",
        "--out=/runs/job",
        "--connect=job-pserver-0.job:7164,job-pserver-1.job:7164",
        "--rank=$(JOB_COMPLETION_INDEX)",
      ]),
    );
    expect(containerOf(trainers).resources.limits).toEqual({ memory: "2Gi", "nvidia.com/gpu": 1 });
    expect(containerOf(servers).resources.limits).toEqual({});
    expect(containerOf(servers).livenessProbe.httpGet.path).toBe("/healthz");
  });

  test("of an all-reduce have a rendezvous, and keep the job's own patience and restarts", async () => {
    const cluster = "cluster: { trainers: 2, mode: allReduce, recoveryTimeout: 60, restarts: 3 }\n";
    const files = { ...heartFiles, "job.yaml": heartFiles["job.yaml"] + cluster };
    const objects = objectsIn(await dryRun(`${KUBERNETES} --claim runs`, [], files));
    expect(objects.map(({ kind }) => kind).join()).toBe("ConfigMap,Service,Job");
    expect(objects[2].spec.backoffLimit).toBe(3);
    expect(containerOf(objects[2]).args).toContain("--rendezvous=job-trainer-0.job:7163");
    expect(containerOf(objects[2]).args.join()).not.toMatch(/recoveryTimeout|--connect/);
  });

  test("for another maker's GPU come with a note that the image needs Mesa", async () => {
    const line = `${KUBERNETES} --gpus 1 --gpu-resource amd.com/gpu --dry-run`;
    expect((await launch(scratchFolder(heartFiles), line)).stderr).toContain("mesa-vulkan-drivers");
  });

  test("hold text as it was, with each $ doubled", async () => {
    const text = await dryRun(KUBERNETES, [`--set=data.train=${MORE_AWKWARD}`]);
    expect(containerOf(objectsIn(text).at(-1)).args).toContain(
      `--set=data.train=${MORE_AWKWARD.replaceAll("$", () => "$$")}`,
    );
  });
});

describeWith("openssl", hasProgram("openssl", "version"))("with no flags for security", () => {
  const write = (folder: string, line: string) =>
    launch(folder, `${line} --trainers 2 --write plan`, [], process.env.PATH);

  test("a dry run prints no key or token, not even a key in the certificate's file", async () => {
    const folder = scratchFolder(heartFiles);
    const secretOf = (text: string) => objectsIn(text).find(({ kind }) => kind === "Secret").data;
    await write(folder, KUBERNETES);
    const made = secretOf(readFileSync(join(folder, "plan"), "utf8"));
    const decoded = (name: string) => Buffer.from(made[name], "base64").toString();
    writeFileSync(join(folder, "both"), decoded("tls.crt") + decoded("tls.key"));
    writeFileSync(join(folder, "token"), decoded("token"));
    const own = "--trainers 2 --dry-run --tls-cert both --tls-key both --tls-name scull --token-file token";
    const { stdout } = await launch(folder, `${KUBERNETES} ${own}`);
    expect(secretOf(stdout)).toEqual({ "tls.crt": "<redacted>", "tls.key": "<redacted>", token: "<redacted>" });
    const script = (await launch(folder, `${SLURM} ${own}`)).stdout;
    expect(script).toContain("--token-file=");
    for (const secret of ["PRIVATE KEY", decoded("token")]) expect(script + stdout).not.toContain(secret);
  });

  test.for([SLURM, KUBERNETES])("%s makes private credentials, and replaces no file", async (line) => {
    const folder = scratchFolder(heartFiles);
    expect(await write(folder, line)).toEqual({ stdout: expect.stringContaining("Wrote plan"), stderr: "" });
    const [plan, files] = [readFileSync(join(folder, "plan"), "utf8"), readdirSync(folder, { recursive: true })];
    expect(plan.match(/--tls-cert=|--tls-key=|--tls-name=scull|--token-file=|--insecure/g)!.join("")).toBe(
      "--tls-cert=--tls-key=--tls-name=scull--token-file=".repeat(2),
    );
    if (process.platform !== "win32") expect(statSync(join(folder, "plan")).mode & 0o777).toBe(0o600);

    expect(await write(folder, line)).toMatchObject({ refusal: "plan: file already exists" });
    expect([readFileSync(join(folder, "plan"), "utf8"), readdirSync(folder, { recursive: true })]).toEqual([
      plan,
      files,
    ]);
  });
});
