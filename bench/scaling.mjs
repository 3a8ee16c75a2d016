// What servers and more trainers do to a step, and what then limits it.
import { availableParallelism } from "node:os";
import { eventIn, here, printTable, script, setting } from "./programs.mjs";

const SKEW = 1.05;
const SERVERS = [0, 1, 4];
const TRAINERS = 4;

/** A step that is nearly all table, with one thread for each process. */
function compareRows({ scull, torch }) {
  const [peer] = torch("torch_rows.py");
  const rows = [0, 1].map((count) => {
    const ms = eventIn(scull("time", here("rows.yaml"), "--threads=1", `--pservers=${count}`), "time")?.msPerStep;
    return [`scull, ${count} servers`, { ms, "÷ PyTorch": ms / peer?.msPerStep }];
  });
  printTable("A step of rows.yaml on one thread", [...rows, ["PyTorch", { ms: peer?.msPerStep }]]);
}

export function measureScaling({ flags, device, precisions, scull, torch }) {
  if (device === "cpu") compareRows({ scull, torch });

  const common = { "train.precision": precisions.at(-1), ...(flags.batch && { "train.batchSize": flags.batch }) };
  function time(model, values, ...args) {
    const events = scull("time", here(`jobs/${model}.yaml`), ...setting({ ...common, ...values }), ...args);
    const { msPerStep: ms, rowsPerSecond, bottleneck } = eventIn(events, "time") ?? {};
    return { ms, "rows/s": rowsPerSecond, ...bottleneck };
  }

  // The table of `clicks` is more than one process can hold on the CPU.
  const models = device === "cpu" ? ["ctr"] : ["ctr", "clicks"];
  for (const [ids, values] of Object.entries({ uniform: {}, [`Zipf (${SKEW})`]: { "data.skew": SKEW } })) {
    const rows = models.flatMap((model) => [
      ...SERVERS.map((count) => [`${model}, ${count} servers`, time(model, values, `--pservers=${count}`)]),
      [`${model}, 4 servers, bf16`, time(model, { ...values, "cluster.wire": "bf16" }, "--pservers=4")],
    ]);
    printTable(`One trainer, with ${ids} ids`, rows);
  }
  const intake = script("intake.mjs", "4", "8").map(({ gradient, gigabytesPerSecond }) => [
    gradient,
    { "GB/s": gigabytesPerSecond },
  ]);
  printTable("Gradients into one server, from four senders", intake);

  if (device !== "cpu") {
    const [ddp] = torch("torch_ddp.py", 2, "resnet", precisions.at(-1));
    const clusters = {
      allReduce: ["--set=cluster.mode=allReduce"],
      "2 servers": ["--pservers=2"],
      "4 servers": ["--pservers=4"],
    };
    const rows = Object.entries(clusters).map(([name, args]) => {
      const figures = time("resnet", {}, "--trainers=2", ...args);
      return [name, { ...figures, "÷ DDP": figures.ms / ddp?.msPerStep }];
    });
    // Trainers that share a GPU gain nothing, so this shows only the cost of their exchange.
    return printTable("resnet on two trainers", [...rows, ["PyTorch DDP over Gloo", { ms: ddp?.msPerStep }]]);
  }

  // Each trainer has as many threads whatever their number.
  const threads = `--threads=${Math.max(1, Math.floor((0.75 * availableParallelism()) / TRAINERS))}`;
  const rows = ["smallnet", "ctr"].flatMap((model) => {
    const one = time(model, {}, threads);
    const many = time(model, {}, threads, `--trainers=${TRAINERS}`, "--pservers=2");
    return [
      [`${model}, 1 trainer`, one],
      [`${model}, ${TRAINERS} trainers and 2 servers`, { ...many, "speed-up": one.ms / many.ms }],
    ];
  });
  printTable(`Trainers with ${threads}`, rows);
}
