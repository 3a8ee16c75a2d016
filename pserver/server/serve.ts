// Starts a parameter server: opens its device, and listens with its service and gRPC's standard ones.

import type { Device } from "../../compute/index.js";
import { definitionsIn, type ServerStatus, services } from "../../proto/index.js";
import { type Address, health, listen, listenFailed, reflection, unary } from "../../rpc/index.js";
import { Interceptor } from "./interceptor.js";
import { ServedModels } from "./served-models.js";
import { Server, type ServerOptions } from "./server.js";
import { stepHandlers } from "./service.js";

export interface RunningServer extends Pick<Server, "stopIfIdle" | "stop" | "isTraining" | "hasFailed"> {
  readonly address: Address;
  readonly device: Pick<Device, "kind" | "description">;
  /** Resolves when every trainer has finished, and rejects with the cause if the job fails for good. */
  readonly done: Promise<void>;
  status(): Promise<ServerStatus>;
}

/** `open` gives each generation a device of its own, which frees all the memory of the last, and replaces one that was lost. */
export async function serve(
  address: Address,
  open: () => Promise<Device>,
  options: ServerOptions,
): Promise<RunningServer> {
  const device = await open();
  const healthService = health("scull.v1.ParameterServer");
  const server = new Server(device, open, options, () => healthService.fail());
  const interceptor = new Interceptor();
  const models = new ServedModels(device, open, server.switchToServing);
  const steps = stepHandlers(server.withShard);
  const status = async (): Promise<ServerStatus> => ({ ...(await server.status(interceptor)), ...models.status });
  try {
    const listener = await listen(
      address,
      interceptor.wrapService(services().ParameterServer),
      { Connect: server.connect, AssignRank: server.assignRank },
      interceptor.wrapHandlers({
        ...steps,
        ...models.handlers(steps),
        HeldState: unary(server.heldState),
        Status: unary(status),
      }),
      { ...options, open: healthService.entries, guarded: reflection(() => definitionsIn("parameter_server")) },
    );
    server.wirePorts = listener.wirePorts;
    const done = server.run().finally(() => {
      listener.close();
      return server.close();
    });
    const { stopIfIdle, stop, isTraining, hasFailed } = server;
    return { address: listener.address, device, done, stopIfIdle, stop, isTraining, hasFailed, status };
  } catch (error) {
    await server.close();
    return listenFailed(address)(error as Error);
  }
}
