// Calls to a server as raw bytes, by either of the two ways into it.
import { onTestFinished } from "vitest";
import { services } from "../../dist/proto/index.js";
import { type Address, connect, Http2Transport } from "../../dist/rpc/index.js";

export const OK = 0;
export const REFUSED = 9;
export const ways = ["grpc-js", "bulk"] as const;
export const methods: Record<string, any> = services().ParameterServer;

export interface Answer {
  code: number;
  details: string;
  replies: Buffer[];
}

/** The result sends one message, and gives the call up, with the code -1, if it is not over in time. */
export function rawCaller(address: Address) {
  const [client, carrier] = [connect(address, services().ParameterServer), new Http2Transport()];
  onTestFinished(() => (client.close(), carrier.close()));
  const same = (bytes: Buffer) => bytes;
  return async (way: (typeof ways)[number], name: string, bytes: Uint8Array, patienceMs = 20_000): Promise<Answer> => {
    const replies: Buffer[] = [];
    let [cancel, ended]: [() => void, Promise<{ code: number; details: string }>] = [] as never;
    if (way === "grpc-js") {
      const call = client.makeBidiStreamRequest(methods[name].path, same, same);
      call.on("error", () => {}).on("data", (reply) => replies.push(reply));
      call.end(Buffer.from(bytes));
      [cancel, ended] = [() => call.cancel(), new Promise((resolve) => call.on("status", resolve))];
    } else {
      const exchange = carrier.call(address, methods[name].path);
      const run = async () => {
        await exchange.write([bytes]);
        exchange.end();
        for (let reply; (reply = await exchange.read());) replies.push(Buffer.from(reply));
        return { code: OK, details: "" };
      };
      [cancel, ended] = [() => exchange.cancel(), run().catch((error) => error)];
    }
    let isLate = false;
    const timer = setTimeout(() => ((isLate = true), cancel()), patienceMs);
    const { code, details } = await ended;
    clearTimeout(timer);
    return { code: isLate ? -1 : code, details, replies };
  };
}
