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
  const [ddp] = torch("torch_ddp.py", TRAINERS, "mlp", "f32");
  const floor = bare.map(({ msPerStep }) => msPerStep).sort((a, b) => a - b)[0];
  const row = (name, { msPerStep: ms, phases: { host, device, wire, waiting } = {} } = {}) => [
    name,
    { ms, "÷ bytes alone": ms / floor, "÷ DDP": ms / ddp?.msPerStep, host, device, wire, waiting },
  ];
  printTable(`A sync step of mlp on ${TRAINERS} trainers and ${SERVERS} servers`, [
    ...precisions.map((precision, i) => row(`scull ${precision}`, eventIn(runs[i], "time"))),
    ...bare.map((line) => row(`bytes alone, ${line.threads} wire threads`, line)),
    row("PyTorch DDP over Gloo", ddp),
  ]);
}
