// A sync step of mlp on 2 trainers and 2 servers, beside its bytes alone on the same wire, and beside PyTorch's.
import { eventIn, here, printTable, script, setting } from "./programs.mjs";

const [TRAINERS, SERVERS] = [2, 2];

export function compareSync({ precisions, scull, torch }) {
  const cluster = [`--trainers=${TRAINERS}`, `--pservers=${SERVERS}`];
  const runs = precisions.map((precision) =>
    scull("time", here("jobs/mlp.yaml"), ...cluster, ...setting({ "train.precision": precision })),
  );
  const start = eventIn(runs.flat(), "start");
  const bare = start ? script("bare-step.mjs", ...cluster, `--weights=${start.weights}`) : [];
  const [ddp] = torch("torch_ddp.py", TRAINERS);
  const floor = bare.map(({ msPerStep }) => msPerStep).sort((a, b) => a - b)[0];
  const rows = [
    ...precisions.map((precision, i) => [`scull ${precision}`, eventIn(runs[i], "time")?.msPerStep]),
    ...bare.map(({ threads, msPerStep }) => [`bytes alone, ${threads} wire threads`, msPerStep]),
    ["PyTorch DDP over Gloo", ddp?.msPerStep],
  ];
  printTable(
    `A sync step of mlp on ${TRAINERS} trainers and ${SERVERS} servers`,
    rows.map(([name, ms]) => [name, { ms, "÷ the fastest bytes alone": ms / floor, "÷ DDP": ms / ddp?.msPerStep }]),
  );
}
