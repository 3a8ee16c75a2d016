// Servers for the cluster tests, and a look at processes that are not the test's own children.
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { type AddressInfo, createServer } from "node:net";
import { onTestFinished } from "vitest";
import { startRendezvous } from "../../dist/collective/index.js";
import { openDevice, range } from "../../dist/compute/index.js";
import { serve } from "../../dist/pserver/index.js";
import type { Command, Event, Workspace } from "../support/cli.js";
import { type Options, trainHere } from "../support/runs.js";

/** Starts `scull pserver` on ports of the system's choice. `connect` is the value for a trainer's --connect. */
export async function startServers(
  work: Workspace,
  count: number,
  flags = "",
): Promise<{ servers: Command[]; connect: string }> {
  const servers = Array.from({ length: count }, () => work.scull(`pserver --listen 127.0.0.1:0 --json ${flags}`));
  const events = await Promise.all(servers.map((server) => server.event("listening")));
  return { servers, connect: events.map(({ address }) => address).join() };
}

/** A server inside the test's own process. */
export async function serveHere({ device = "cpu" as "cpu" | "webgpu", timeoutSeconds = 50, ...more } = {}) {
  const open = () => openDevice(device, { threads: 1 });
  const server = await serve({ host: "127.0.0.1", port: 0 }, open, {
    ...more,
    timeoutSeconds,
  });
  onTestFinished(() => server.stopIfIdle());
  server.done.catch(() => {});
  return server;
}

/** A whole cluster inside the test's own process, over real sockets. Returns trainer 0's events. */
export async function trainTogether(
  work: Workspace,
  out: string,
  {
    mode,
    trainers,
    servers = Number(mode !== "allReduce"),
    ...serverOptions
  }: { mode: string; trainers: number; servers?: number; folder?: string; device?: "webgpu"; wirePorts?: number[] },
  options: Options = {},
): Promise<Event[]> {
  const running = await Promise.all(range(servers).map(() => serveHere(serverOptions)));
  const rendezvous = mode === "allReduce" ? await startRendezvous({ host: "127.0.0.1", port: 0 }, 50) : undefined;
  const set = [`cluster.mode=${mode}`, `cluster.trainers=${trainers}`, ...(options.set ?? [])];
  const runs = range(trainers).map((rank) => {
    const join = { rank, servers: running.map(({ address }) => address), rendezvous };
    // As on other machines, the rest see nothing of trainer 0's folder.
    const [folder, watch] = rank === 0 ? [out, options.watch] : [`${out}-elsewhere`];
    return trainHere(work, folder, { ...options, set, join, watch });
  });
  const [events] = await Promise.all(runs).finally(() => Promise.allSettled(runs).then(() => rendezvous?.close()));
  await Promise.all(running.map(({ done }) => done));
  return events;
}

/** Loopback addresses that are the test's own until `release`, and where no call is ever answered. */
export async function reserveAddresses(count: number): Promise<{ addresses: string[]; release(): Promise<unknown> }> {
  const holders = Array.from({ length: count }, () => createServer((socket) => socket.destroy()));
  await Promise.all(holders.map((holder) => once(holder.listen(0, "127.0.0.1"), "listening")));
  return {
    addresses: holders.map((holder) => `127.0.0.1:${(holder.address() as AddressInfo).port}`),
    release: () => Promise.all(holders.map((holder) => once(holder.close(), "close"))),
  };
}

/** Loopback addresses that were free a moment ago, for processes that must know theirs beforehand. */
export async function freeAddresses(count: number): Promise<string[]> {
  const { addresses, release } = await reserveAddresses(count);
  await release();
  return addresses;
}

/** The processes that still run. An orphan that has ended may never be reaped, and Linux then marks it Z. */
export async function survivors(processes: { pid: number }[]): Promise<number[]> {
  const running = [];
  for (const { pid } of processes) {
    const status = await readFile(`/proc/${pid}/status`, "utf8").catch(() => "");
    try {
      process.kill(pid, 0);
      if (!/^State:\s+Z/m.test(status)) running.push(pid);
    } catch {}
  }
  return running;
}
