// Endless jobs that are started by hand, to be harmed and then stopped.
import { expect } from "vitest";
import { freeAddresses } from "../../pserver/support.js";
import type { Command, Workspace } from "../../support/cli.js";
import { ENDLESS } from "../../support/runs.js";

export const LEASE = 3;
const SETTINGS = ["train.checkpointEvery=7", `cluster.lease=${LEASE}`, "cluster.replaceWithin=1"];
export const TRAIN = `train job.yaml --json ${ENDLESS} ${SETTINGS.map((change) => `--set ${change}`).join(" ")}`;

/** The next such event, after those that have come already. */
export function next(command: Command, name: string, matches: Parameters<Command["event"]>[1] = () => true) {
  const seen = new Set(command.events);
  return command.event(name, (event) => !seen.has(event) && matches(event));
}

/** Resolves when `leader` has made another checkpoint, a few steps into its generation. */
export const advances = (leader: Command) => next(leader, "checkpoint", ({ step }) => step > 0);

/** Servers that can be started again at their addresses. */
export async function fixedServers(work: Workspace, count: number) {
  const addresses = await freeAddresses(count);
  const serve = (index: number) => work.scull(`pserver --listen ${addresses[index]} --lease ${LEASE} --json`);
  return { serve, servers: addresses.map((_, index) => serve(index)), connect: addresses.join() };
}

/** Stops the job as Ctrl-C does, and expects all its processes to end in good order. */
export async function stop([leader, ...others]: Command[], servers: Command[] = []) {
  leader.signalGroup("SIGINT");
  for (const trainer of [leader, ...others]) await trainer.fails(130);
  for (const server of servers) await server.succeeds();
  expect(leader.events.at(-1)).toMatchObject({ event: "stopped", step: expect.any(Number) });
}
