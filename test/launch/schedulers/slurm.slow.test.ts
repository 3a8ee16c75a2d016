// `scull launch slurm` on a real Slurm of two nodes.
import { existsSync, readdirSync, readFileSync, statSync } from "node:fs";
import { expect, test, vi } from "vitest";
import { Workspace } from "../../support/cli.js";
import { describeWithSlurm, describeWithWebGpu } from "../../support/programs.js";
import { areIdentical, ENDLESS, factsOf, heartFiles, metricsOf, trainHere } from "../../support/runs.js";
import { Engine } from "./engine.js";
import { AWKWARD, DIGITS, MORE_AWKWARD } from "./support.js";

const PATIENCE = { timeout: 150_000, interval: 200 };
vi.setConfig({ testTimeout: 240_000 });

describeWithSlurm("under Slurm", () => {
  const slurm = new Engine("slurm");
  const workspace = new Workspace(heartFiles);

  async function submit(job: string, out: string, line: string, ...more: string[]) {
    const args = ["slurm", job, "--out", out, "--cpus", "1", "--json", ...line.split(" "), ...more];
    const { status, stdout, stderr } = await slurm.launch(workspace.path(), ...args);
    expect(status, stderr).toBe(0);
    const { id } = JSON.parse(stdout);
    const folder = readdirSync(workspace.path(out)).findLast((name) => name.startsWith("slurm-"))!;
    const file = workspace.path(out, folder, `${id}.log`);
    const log = () => (existsSync(file) ? readFileSync(file, "utf8") : "");
    const show = () => slurm.ask("scontrol", "show", "job", id);
    /** Each start of a process so far. */
    const starts = (name: string) =>
      Array.from(log().matchAll(new RegExp(`Started ${name} on (\\S+) as process (\\d+)`, "g")), ([, node, pid]) => ({
        node,
        pid,
      }));
    return {
      id,
      log,
      show,
      starts,
      pidOf: (name: string, start = 0) => vi.waitUntil(() => starts(name)[start]?.pid, PATIENCE),
      passed: (passes: number) =>
        vi.waitFor(() => expect(metricsOf(workspace.path(out)).length, log()).toBeGreaterThanOrEqual(passes), PATIENCE),
      async ends(ending: string) {
        const find = async () => /JobState=(COMPLETED|FAILED|CANCELLED).*? ExitCode=(\d+)/s.exec(await show());
        const [, state, code] = await vi.waitUntil(find, PATIENCE).catch(() => []);
        expect(`${state} ${code}`, log()).toBe(ending);
      },
    };
  }

  const kill = (pid: string, signal = "KILL") => slurm.ask("bash", "-c", 'kill -s "$0" "$1"', signal, pid);
  const parentOf = async (pid: string) => /^PPid:\s+(\d+)/m.exec(await slurm.ask("cat", `/proc/${pid}/status`))![1];

  test("the digits train on two nodes, with a server killed, to the bits of an unbroken run", async () => {
    const set = "--set train.passes=8";
    const job = await submit(DIGITS, "digits", `--trainers 2 --pservers 2 --nodes 2 --partition main --time 10 ${set}`);
    await job.passed(1);
    await kill(await job.pidOf("pserver-1"));
    await workspace.scull(`train ${DIGITS} --out digits-unbroken --set cluster.slices=2 ${set}`).succeeds();
    await job.ends("COMPLETED 0");

    const nodes = ["trainer-0", "trainer-1", "pserver-0", "pserver-1"].map((name) =>
      job.starts(name).map(({ node }) => node),
    );
    expect(nodes).toEqual([["n1"], ["n2"], ["n1"], ["n2", "n2"]]);
    expect(await areIdentical(workspace.path("digits"), workspace.path("digits-unbroken"))).toBe(true);
    expect(metricsOf(workspace.path("digits")).at(-1)!.test.accuracy).toBeGreaterThan(0.95);
    const modeOf = (name: string) => statSync(workspace.path("digits/slurm-1", name)).mode & 0o777;
    expect(["", "tls.key", "token"].map(modeOf)).toEqual([0o700, 0o600, 0o600]);
  });

  test("jobs share the nodes, and awkward names stay text", async () => {
    workspace.write(`${MORE_AWKWARD}/job.yaml`, heartFiles["job.yaml"]);
    workspace.write(MORE_AWKWARD + ".svm", heartFiles.heart_scale);
    const data = ["train", "test"].map((key) => `--set=data.${key}=${MORE_AWKWARD}.svm`);
    const texts = [`--name=${AWKWARD} \\`, `--sbatch=--comment=${AWKWARD}`];
    const [reduced, served] = await Promise.all([
      submit(
        `${MORE_AWKWARD}/job.yaml`,
        AWKWARD,
        "--trainers 2 --nodes 2 --set cluster.mode=allReduce",
        ...data,
        ...texts,
      ),
      submit("job.yaml", "served", "--trainers 2 --nodes 2 --insecure"),
    ]);
    await trainHere(workspace, "here", { set: ["cluster.slices=2"] });
    await Promise.all([reduced.ends("COMPLETED 0"), served.ends("COMPLETED 0")]);

    for (const out of [AWKWARD, "served"])
      expect(await areIdentical(workspace.path(out), workspace.path("here"))).toBe(true);
    expect(await reduced.show()).toContain(`JobName=${AWKWARD} \\\n`);
    expect(await reduced.show()).toContain(`Comment=${AWKWARD}`);
    expect(reduced.log()).toContain("Started trainer-1 on n2");
    expect(
      readdirSync(workspace.path(), { recursive: true, encoding: "utf8" }).filter((name) => /(^|\/)ran$/.test(name)),
    ).toEqual([]);
  });

  describeWithWebGpu("with --gpus", () => {
    test("each trainer is granted a GPU, and trains on WebGPU", async () => {
      // Slurm would put all three on one node, but for the GPUs, of which each has two.
      const job = await submit("job.yaml", "gpus", "--trainers 3 --gpus 1 --gpu-type soft --set train.passes=2");
      await job.ends("COMPLETED 0");
      expect(await job.show()).toContain("TresPerTask=gres:gpu:soft:1");
      expect(
        job
          .starts("trainer-\\d")
          .map(({ node }) => node)
          .sort(),
      ).toEqual(["n1", "n1", "n2"]);
      expect(
        job
          .log()
          .match(/^\d(?=: Using WebGPU)/gm)
          ?.sort(),
      ).toEqual(["0", "1", "2"]);
      expect(job.log()).toMatch(/^0: pass 2\/2/m);
    });
  });

  test("a job that finishes without a frozen trainer does not wait for it", async () => {
    const set = "--set train.passes=60 --set cluster.lease=3 --set cluster.replaceWithin=0";
    const job = await submit("job.yaml", "frozen", `--trainers 2 --nodes 2 ${set}`);
    await job.passed(1);
    await kill(await job.pidOf("trainer-1"), "STOP");
    await job.ends("COMPLETED 0");
    expect(job.log()).not.toMatch(/^1: pass 60/m);
    expect(job.log()).toMatch(/^0: pass 60/m);
  });

  test("a job that the trainers refuse ends the batch job with code 2, and is not started again", async () => {
    const job = await submit("job.yaml", "wrong", "--trainers 2 --nodes 2 --skip-data --set data.train=absent");
    await job.ends("FAILED 2");
    expect(job.log()).toContain("absent: no such file");
    expect(job.starts("trainer-\\d").length).toBeLessThanOrEqual(2);
  });

  test("a lost task starts the job again, and a process killed too often fails it", async () => {
    const line = "--set train.passes=1000000 --set cluster.restarts=1";
    const job = await submit("job.yaml", "doomed", line);
    await job.passed(1);
    const second = await slurm.launch(workspace.path(), "slurm", "job.yaml", "--out", "doomed", "--resume");
    expect([second.status, second.stderr]).toEqual([2, expect.stringContaining(`in use by Slurm's job ${job.id}`)]);

    const trainer = await job.pidOf("trainer-0");
    await kill(await parentOf(trainer));
    const next = await job.pidOf("trainer-0", 1);
    await vi.waitUntil(() => job.log().split(`as process ${next}\n`)[1].includes("pass "), PATIENCE);
    expect((await slurm.run("/", "test", "-e", `/proc/${trainer}`)).status).toBe(1);
    await kill(next);
    await kill(await job.pidOf("trainer-0", 2));
    await job.ends("FAILED 1");
    expect(job.log()).toMatch(/A task was lost.*restart 1 of 1.*has used its 1 cluster.restarts/s);
  });

  test.for([
    ["scancel", "--trainers 2 --pservers 2", "CANCELLED"],
    ["scancel", "--trainers 2 --set cluster.mode=allReduce", "CANCELLED"],
    // As with proctrack/cgroup, which signals each task and none of its children.
    ["tasks", "--trainers 2 --pservers 2 --set cluster.restarts=0", "FAILED"],
  ])("a stop by %s saves the step reached: %s", async ([how, flags, state], { task }) => {
    const out = `stop-${task.id}`;
    workspace.write(`${out}.yaml`, heartFiles["job.yaml"]);
    const job = await submit(`${out}.yaml`, out, `${flags} --nodes 2 ${ENDLESS} --set train.checkpointEvery=1000000`);
    workspace.write(`${out}.yaml`, "The job was resolved when it was launched.");
    await job.passed(2);
    if (how === "scancel") await slurm.ask("scancel", job.id);
    else for (const name of ["trainer-0", "trainer-1"]) await kill(await parentOf(await job.pidOf(name)), "TERM");
    await vi.waitFor(async () => expect(await job.show()).toContain(`JobState=${state}`), PATIENCE);
    const { step } = (await factsOf(workspace.path(out), "checkpoint")).position;
    expect(step, job.log()).toBeGreaterThanOrEqual(metricsOf(workspace.path(out)).at(-1)!.step);
    expect(job.log()).toContain(`0: Stopped after step ${step}.`);
  });

  test("a job that Slurm refuses leaves no credentials", async () => {
    const args = "slurm job.yaml --out refused --trainers 2 --partition absent".split(" ");
    const { status, stderr } = await slurm.launch(workspace.path(), ...args);
    expect([status, stderr]).toEqual([1, expect.stringContaining("invalid partition")]);
    expect(readdirSync(workspace.path("refused"))).toEqual([]);
  });
});
