// What the tests of `scull launch` share.
import { execFile, spawnSync } from "node:child_process";
import { join } from "node:path";

export const MAIN = join(import.meta.dirname, "../../dist/cli/main.js");
export const DIGITS = join(import.meta.dirname, "../../examples/digits/job.yaml");

export interface Result {
  status: number | null;
  stdout: string;
  stderr: string;
}

/** Text that a shell, sbatch or Kubernetes would act on. If it is ever run, it makes a file named `ran`. */
export const AWKWARD = `a b 'c' "d" $HOME $$ %j %% $(touch ran) $(HOME) \`touch ran\` #e; é`;

/** With what only some places can hold. */
export const MORE_AWKWARD = `${AWKWARD} \\ \r\n#PBS -N other\n#SBATCH --hold\n\u0085\u2028\u007f😀 z`;

export const hasProgram = (program: string, ...args: string[]): boolean =>
  spawnSync(program, args, { timeout: 30_000 }).status === 0;

export const SLURM = "slurm job.yaml --out run";
export const KUBERNETES = "kubernetes job.yaml --name job --image scull --data-claim data";

/** With the default `PATH`, nothing can be submitted. */
export function launch(cwd: string, line: string, more: string[] = [], PATH = ""): Promise<Result> {
  return new Promise((resolve) =>
    execFile(
      process.execPath,
      [MAIN, "launch", ...line.split(" "), ...more],
      { cwd, env: { ...process.env, PATH } },
      (error, stdout, stderr) => resolve({ status: Number(error?.code ?? 0), stdout, stderr }),
    ),
  );
}
