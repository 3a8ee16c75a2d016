// The handlers of a step's calls, each of which goes to the shard of the generation that its header names.

import type { ParameterServerDefinition, RequestHeader } from "../../proto/index.js";
import { type Handler, type Handlers, replying, requestOf, toBytes, toFloats } from "../../rpc/index.js";
import type { Shard } from "./shard.js";
import type { TableRequests } from "./table-requests.js";

interface WithHeader {
  readonly header: RequestHeader | null;
}

export type WithShard = <Reply>(
  request: WithHeader,
  handle: (shard: Shard) => Reply | Promise<Reply>,
) => Promise<Reply>;

type StepHandlers = Handlers<Omit<ParameterServerDefinition, "Connect" | "AssignRank" | "Status">>;

export function stepHandlers(serve: WithShard): StepHandlers {
  /** A unary handler. If `answer` returns nothing, the reply is empty. */
  const unary = <Request extends WithHeader, Reply>(
    answer: (shard: Shard, request: Request) => Reply | void | Promise<Reply | void>,
  ): Handler<Request, Reply> =>
    replying(async (request) => (await serve(request, (shard) => answer(shard, request))) ?? ({} as Reply));

  const tableHandler = <Request extends WithHeader, Reply>(
    answer: (tables: TableRequests, request: Request, shard: Shard) => Promise<Reply>,
  ): Handler<Request, Reply> =>
    unary(async (shard, request) => answer(await shard.tablesAt(request.header), request, shard));

  return {
    Write: unary((shard, { header, vector, offset, values }) =>
      shard.write(header, { vector, offset, values: toFloats(values) }),
    ),
    Start: unary((shard, { header, lossScale }) => shard.start(header, lossScale)),
    Read: unary(async (shard, { header, vector, offset, size }) => ({
      offset,
      values: toBytes(await shard.read(header, vector, { offset, size })),
    })),
    async Push(call) {
      for (;;) {
        const request = await call.read();
        if (!request) return call.write({});
        await serve(request, (shard) => shard.push(request));
      }
    },
    FinishBatch: unary((shard, request) => shard.finishBatch(request)),
    async Pull(call) {
      const request = await requestOf(call);
      await serve(request, async (shard) => {
        await call.write({ lossScale: await shard.advance(request) });
        if (!request.omitsWeights) for await (const piece of shard.weights()) await call.write(piece);
      });
    },
    PullRows: tableHandler((tables, request, shard) => tables.pull(request, shard.step)),
    PushRows: unary((shard, request) => shard.pushRows(request)),
    WriteRows: unary((shard, request) => shard.tablesToLoad(request.header).write(request)),
    ListRows: tableHandler((tables, request) => tables.list(request)),
    CountRows: tableHandler((tables, { store }) => tables.usage(store)),
    RunVectorOps: unary(async (shard, request) => ({
      results: (await shard.runVectorOps(request)).map((blocks) => ({ blocks })),
    })),
    AllReduce: unary(async (shard, { header, sequence, terms }) => ({
      totals: await shard.group.allReduce.arrive(sequence, shard.step, shard.expect(header), terms),
    })),
    Send: unary((shard, { header, destination, values }) =>
      shard.group.send(shard.expect(header), destination, values),
    ),
    Recv: unary(async (shard, { header, source }) => ({
      values: await shard.group.recv(source, shard.expect(header)),
    })),
    Claim: unary((shard, request) => shard.claim(request)),
  };
}
