// The handlers of a step's calls, each of which goes to the shard of the generation that its header names.

import { performance } from "node:perf_hooks";
import type { ParameterServerDefinition, RequestHeader } from "../../proto/index.js";
import { type Handler, type Handlers, type Offload, readRequest, toFloats, unary } from "../../rpc/index.js";
import { asBytes } from "../../util/index.js";
import type { Shard } from "./shard.js";
import type { TableRequests } from "./table-requests.js";

interface WithHeader {
  readonly header: RequestHeader | null;
}

export type WithShard = <Reply>(
  request: WithHeader,
  handle: (shard: Shard) => Reply | Promise<Reply>,
) => Promise<Reply>;

type OtherCall = "Connect" | "AssignRank" | "HeldState" | "HoldTables" | "EraseRows" | "Status";
export type StepHandlers = Handlers<Omit<ParameterServerDefinition, OtherCall>>;

export function stepHandlers(serve: WithShard): StepHandlers {
  /** A unary handler. If `answer` returns nothing, the reply is empty. */
  const shardHandler = <Request extends WithHeader, Reply>(
    answer: (shard: Shard, request: Request) => Reply | void | Promise<Reply | void>,
  ): Handler<Request, Reply> =>
    unary(async (request) => (await serve(request, (shard) => answer(shard, request))) ?? ({} as Reply));

  const tableHandler = <Request extends WithHeader, Reply>(
    answer: (tables: TableRequests, request: Request) => Promise<Reply>,
  ): Handler<Request, Reply> =>
    shardHandler(async (shard, request) => answer(await shard.tablesAt(request.header), request));

  /** A handler that takes a stream of requests, and then replies once. */
  const clientStreamHandler =
    <Request extends WithHeader>(
      take: (shard: Shard, request: Request, offload: Offload) => Promise<void>,
    ): Handler<Request, object> =>
    async (call) => {
      for (;;) {
        const request = await call.read();
        if (!request) return call.write({});
        await serve(request, (shard) => take(shard, request, call.offload));
      }
    };

  return {
    Write: shardHandler((shard, { header, vector, offset, values }) =>
      shard.write(header, { vector, offset, values: toFloats(values) }),
    ),
    Start: shardHandler((shard, { header, lossScale }) => shard.start(header, lossScale)),
    Read: shardHandler(async (shard, { header, vector, offset, size }) => ({
      offset,
      values: asBytes(await shard.read(header, vector, { offset, size })),
    })),
    Push: clientStreamHandler((shard, request, offload) => shard.push(request, offload)),
    FinishBatch: shardHandler(async (shard, request) => ({
      ...(await shard.finishBatch(request)),
      busyMs: performance.eventLoopUtilization().active,
    })),
    async Pull(call) {
      const request = await readRequest(call);
      await serve(request, (shard) => shard.pull(request, call));
    },
    async PullRows(call) {
      const request = await readRequest(call);
      await serve(request, (shard) => shard.pullRows(request, call));
    },
    PushRows: clientStreamHandler((shard, request, offload) => shard.pushRows(request, offload)),
    WriteRows: shardHandler((shard, request) => shard.tablesToLoad(request.header).write(request)),
    ListRows: tableHandler((tables, request) => tables.list(request)),
    ListChanges: tableHandler((tables, request) => tables.listChanges(request)),
    CountRows: tableHandler((tables, { store }) => tables.usage(store)),
    SaveShard: shardHandler((shard, request) => shard.saveShard(request)),
    RunVectorOps: shardHandler(async (shard, request) => ({
      results: (await shard.runVectorOps(request)).map((blocks) => ({ blocks })),
    })),
    // `sequence` orders these, and not the header's step, which a fragment's exchange may advance at any moment.
    AllReduce: shardHandler(async (shard, { header, sequence, terms }) => ({
      totals: await shard.group.allReduce.arrive(sequence, shard.step, shard.rankOf(header), terms),
    })),
    Send: shardHandler((shard, { header, destination, values }) =>
      shard.group.send(shard.checkHeader(header), destination, values),
    ),
    Recv: shardHandler(async (shard, { header, source }) => ({
      values: await shard.group.recv(source, shard.checkHeader(header)),
    })),
    Claim: shardHandler((shard, request) => shard.claim(request)),
  };
}
