// Trainers that are started with other flags than trainer 0, and that must be turned away before they can harm its job.
import { expect, onTestFinished, test } from "vitest";
import { startRendezvous } from "../../dist/collective/index.js";
import { registerRank } from "../../dist/collective/rendezvous.js";
import { parseOverride } from "../../dist/job/index.js";
import { runJob } from "../../dist/launch/index.js";
import { Workspace } from "../support/cli.js";
import { heartFiles, trainHere } from "../support/runs.js";
import { serveHere } from "./support.js";

const work = new Workspace(heartFiles);

test("a trainer that would time a job is refused by one that trains it", async () => {
  const [server, set] = [await serveHere(), ["cluster.trainers=2", "cluster.timeout=20"]];
  const place = (rank: number) => ({ rank, servers: [server.address] });
  const train = (rank: number) => trainHere(work, "trained", { job: "linear.yaml", set, join: place(rank) });
  const chief = train(0);
  const request = { jobFile: work.path("linear.yaml"), overrides: set.map(parseOverride), join: place(1) };
  await expect(runJob({ ...request, device: "cpu", threads: 1 }, { onEvent() {} })).rejects.toThrow("or command");
  const [events] = await Promise.all([chief, train(1), server.done]);
  expect(events.at(-1)).toMatchObject({ event: "done", step: 20 });
});

test("a trainer that expects more of them is refused, even if it is the first to meet", async () => {
  const rendezvous = await startRendezvous({ host: "127.0.0.1", port: 0 }, 50, { size: 2 });
  onTestFinished(rendezvous.close);
  const meeting = registerRank(rendezvous, { rank: 1, size: 3, ports: [1] }, { timeoutSeconds: 20, role: "trainer" });
  await expect(meeting).rejects.toThrow("the others expect 2 ranks, not 3");
});
