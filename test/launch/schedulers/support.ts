// What the tests of `scull launch` share.
import { spawnSync } from "node:child_process";
import { join } from "node:path";
import { type Printed, runHere } from "../../support/here.js";

export const DIGITS = join(import.meta.dirname, "../../../examples/digits/job.yaml");

/** Text that a shell, sbatch or Kubernetes would act on. If it is ever run, it makes a file named `ran`. */
export const AWKWARD = `a b 'c' "d" $HOME $$ %j %% $(touch ran) $(HOME) \`touch ran\` #e; é`;

/** With what only some places can hold. */
export const MORE_AWKWARD = `${AWKWARD} \\ \r\n#PBS -N other\n#SBATCH --hold\n\u0085\u2028\u007f😀 z`;

export const hasProgram = (program: string, ...args: string[]): boolean =>
  spawnSync(program, args, { timeout: 30_000 }).status === 0;

export const SLURM = "slurm job.yaml --out run";
export const KUBERNETES = "kubernetes job.yaml --name job --image scull --data-claim data";

/** With the default `PATH`, nothing can be submitted. */
export function launch(cwd: string, line: string, more: string[] = [], PATH = ""): Promise<Printed> {
  return runHere(cwd, ["launch", ...line.split(" "), ...more], PATH);
}
