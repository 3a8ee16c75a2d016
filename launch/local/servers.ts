// The servers of a cluster on this machine. They stay from one generation to the next for as long as all are healthy, since
// they may hold later steps than the last checkpoint.

import { availableCores, range } from "../../compute/index.js";
import { type Job, serverCount } from "../../job/index.js";
import { type Address, wireThreadsFor } from "../../rpc/index.js";
import type { RunRequest } from "../../trainer/index.js";
import { Child } from "./child.js";

/** Trainers compute while servers wait, and the reverse, so each group of `count` shares all the cores. */
export const threadsFor = ({ threads }: RunRequest, count: number): number =>
  threads ?? Math.max(1, Math.floor(availableCores() / count));

export class LocalServers {
  children: readonly Child[] = [];
  addresses: Promise<Address[]> = Promise.resolve([]);

  constructor(
    private readonly request: RunRequest,
    private readonly job: Job,
    private readonly listen: Address,
  ) {}

  /** Starts them, unless those of the last generation can go on. */
  async start(): Promise<void> {
    if (this.children.length > 0 && this.children.every((child) => child.isHealthy)) return;
    await this.kill();
    const { request } = this;
    const { cluster } = this.job;
    const count = serverCount(cluster);
    // Trainers mostly wait while the servers move bytes.
    const wireThreads = cluster.wireThreads ?? wireThreadsFor(count, availableCores());
    this.children = range(count).map((index) => new Child("pserver", index, cluster.lease));
    const listening = this.children.map((server) =>
      server.serve({
        kind: "serve",
        address: this.listen,
        device: request.serverDevice ?? "cpu",
        threads: threadsFor(request, count),
        wirePorts: range(wireThreads).map(() => 0),
        folder: request.out?.path,
        timeoutSeconds: cluster.timeout,
        leaseSeconds: cluster.lease,
      }),
    );
    this.addresses = Promise.all(listening);
  }

  /** Resolves when all are gone. */
  async kill(): Promise<void> {
    for (const child of this.children) child.kill();
    await Promise.all(this.children.map(({ ended }) => ended));
  }
}
