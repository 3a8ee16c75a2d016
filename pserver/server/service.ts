// The calls of a step, each of which goes to the shard of the generation that it is stamped with.

import type { ParameterServerDefinition, Stamp } from "../../proto/index.js";
import { type Handler, type Handlers, replying, requestOf, toBytes, toFloats } from "../../rpc/index.js";
import { type Call, limits } from "./limits.js";
import type { Shard } from "./shard.js";
import type { TableRequests } from "./table-requests.js";

interface Stamped {
  readonly stamp: Stamp | null;
}

export type Serve = <Reply>(request: Stamped, handle: (shard: Shard) => Reply | Promise<Reply>) => Promise<Reply>;

type StepHandlers = Handlers<Omit<ParameterServerDefinition, "Attend" | "Muster" | "Status">>;

/** A request that is past a limit, or of another job, is refused before it waits for anything. */
export function stepHandlers(serve: Serve): StepHandlers {
  const own: Serve = (request, handle) => serve(request, (shard) => (shard.rankOf(request.stamp), handle(shard)));
  const handlers = Object.entries(handlersOver(own) as Record<string, Handler<never, unknown>>);
  return Object.fromEntries(handlers.map(([name, handler]) => [name, checked(name as Call, handler)])) as StepHandlers;
}

function checked(name: Call, handler: Handler<never, unknown>): Handler<never, unknown> {
  const { check } = limits[name];
  return (call) =>
    handler({
      write: (reply) => call.write(reply),
      read: () => call.read().then((request) => (request && check?.(request), request)),
    });
}

function handlersOver(serve: Serve): StepHandlers {
  /** An answer of nothing is an empty reply. */
  const answering = <Request extends Stamped, Reply>(
    answer: (shard: Shard, request: Request) => Reply | void | Promise<Reply | void>,
  ): Handler<Request, Reply> =>
    replying(async (request) => (await serve(request, (shard) => answer(shard, request))) ?? ({} as Reply));

  const aboutTables = <Request extends Stamped, Reply>(
    answer: (tables: TableRequests, request: Request, shard: Shard) => Promise<Reply>,
  ): Handler<Request, Reply> =>
    answering(async (shard, request) => answer(await shard.tablesAt(request.stamp), request, shard));

  return {
    Write: answering((shard, { stamp, vector, offset, values }) =>
      shard.write(stamp, { vector, offset, values: toFloats(values) }),
    ),
    Start: answering((shard, { stamp, lossScale }) => shard.start(stamp, lossScale)),
    Read: answering(async (shard, { stamp, vector, offset, size }) => ({
      offset,
      values: toBytes(await shard.read(stamp, vector, { offset, size })),
    })),
    async Push(call) {
      for (;;) {
        const request = await call.read();
        if (!request) return call.write({});
        await serve(request, (shard) => shard.push(request));
      }
    },
    FinishBatch: answering((shard, request) => shard.finishBatch(request)),
    async Pull(call) {
      const request = await requestOf(call);
      await serve(request, async (shard) => {
        await call.write({ lossScale: await shard.advance(request) });
        if (!request.omitsWeights) for await (const piece of shard.weights()) await call.write(piece);
      });
    },
    PullRows: aboutTables((tables, request, shard) => tables.pull(request, shard.step)),
    PushRows: answering((shard, request) => shard.pushRows(request)),
    WriteRows: answering((shard, request) => shard.tablesToLoad(request.stamp).write(request)),
    ListRows: aboutTables((tables, request) => tables.list(request)),
    CountRows: aboutTables((tables, { store }) => tables.usage(store)),
    Operate: answering(async (shard, request) => ({
      results: (await shard.operate(request)).map((blocks) => ({ blocks })),
    })),
    Sum: answering(async (shard, request) => ({ totals: await shard.sum(request) })),
    Hand: answering((shard, request) => shard.hand(request)),
    Take: answering(async (shard, request) => ({ values: await shard.take(request) })),
    Claim: answering((shard, request) => shard.claim(request)),
  };
}
