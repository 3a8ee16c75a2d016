// A real scheduler in namespaces of its own. Its daemons, ports and mounts end with the first process there.
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, realpathSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { afterAll, beforeAll, expect } from "vitest";
import { MAIN } from "../../support/cli.js";

interface Result {
  status: number | null;
  stdout: string;
  stderr: string;
}

export class Engine {
  #folder!: string;
  #pid!: number;

  constructor(name: "slurm" | "kubernetes-api") {
    let stop: (() => Promise<unknown>) | undefined;
    beforeAll(async () => {
      this.#folder = realpathSync(mkdtempSync(join(tmpdir(), "scull-")));
      const namespaces = "--net --mount --uts --pid --fork --kill-child --mount-proc".split(" ");
      // `cat` ends when this process does, however that ends.
      const script = 'source "$0/await.sh"; source "$0/$1.sh"; echo ready; cat; exit';
      const args = [...namespaces, "bash", "-euc", script, join(import.meta.dirname, "engines"), name];
      const child = spawn("unshare", args, { cwd: this.#folder, stdio: ["pipe", "pipe", "inherit"] });
      const ended = once(child, "close");
      stop = () => (child.kill("SIGKILL"), ended);
      this.#pid = child.pid!;
      expect((await createInterface(child.stdout)[Symbol.asyncIterator]().next()).value).toBe("ready");
    }, 120_000);
    afterAll(async () => {
      await stop?.();
      rmSync(this.#folder, { recursive: true, force: true, maxRetries: 10 });
    });
  }

  /** Runs a command beside the daemons. */
  run(cwd: string, ...command: string[]): Promise<Result> {
    const [spaces, folder] = [`/proc/${this.#pid}/ns`, this.#folder];
    const enter = [
      `--net=${spaces}/net`,
      `--mount=${spaces}/mnt`,
      `--uts=${spaces}/uts`,
      `--pid=${spaces}/pid_for_children`,
    ];
    const env = {
      ...process.env,
      SLURM_CONF: join(folder, "slurm.conf"),
      KUBECONFIG: join(folder, "kubeconfig"),
      KUBECACHEDIR: join(folder, "cache"),
    };
    return new Promise((resolve) =>
      execFile("nsenter", [...enter, "env", "-C", cwd, ...command], { env, timeout: 60_000 }, (error, stdout, stderr) =>
        resolve({ status: error ? Number(error.code ?? NaN) : 0, stdout, stderr }),
      ),
    );
  }

  /** Returns the standard output of a command that must succeed. */
  async ask(...command: string[]): Promise<string> {
    const { status, stdout, stderr } = await this.run("/", ...command);
    expect(status, stderr).toBe(0);
    return stdout;
  }

  launch(cwd: string, ...args: string[]): Promise<Result> {
    return this.run(cwd, process.execPath, MAIN, "launch", ...args);
  }
}
