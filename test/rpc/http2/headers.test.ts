// Blocks of headers that come more than once.
import { expect, test } from "vitest";
import { createHeaderDecoder, encodeHeaders } from "../../../dist/rpc/http2/headers.js";

/** A field that enters the dynamic table, and the newest two entries of that table. */
const indexed = (name: string, value: string) => [0x40, 1, name.charCodeAt(0), 1, value.charCodeAt(0)];
const [NEWEST, SECOND] = [0xbe, 0xbf];
const [NO_TABLE, TABLE_OF_4096] = [[0x20], [0x3f, 0xe1, 0x1f]];

test("a block that uses no table is decoded once, and any other each time", () => {
  const decode = createHeaderDecoder();
  const own = () => decode(encodeHeaders({ "grpc-status": "0" }));
  expect(own()).toBe(own());
  const refill = Buffer.from([...NO_TABLE, ...TABLE_OF_4096, ...indexed("a", "1")]);
  for (const value of ["2", "3"]) {
    expect(decode(refill)).toEqual({ a: "1" });
    expect(decode(Buffer.from([NEWEST]))).toEqual({ a: "1" });
    decode(Buffer.from(indexed("b", value)));
    expect(decode(Buffer.from([NEWEST, SECOND]))).toEqual({ b: value, a: "1" });
  }
});
