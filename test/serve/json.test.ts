// A request's JSON.
import fc from "fast-check";
import { expect, test } from "vitest";
import { parseJson } from "../../dist/serve/json.js";

const parse = (text: string) => parseJson(Buffer.from(text));

test("an integer keeps every digit", () => {
  fc.assert(
    fc.property(fc.bigInt(-(2n ** 63n), 2n ** 64n), fc.bigInt(2n ** 53n - 3n, 2n ** 53n + 3n), (a, b) => {
      const { ids } = parse(`{"ids":[${a}, ${b}]}`) as { ids: (number | string)[] };
      expect(ids.map(BigInt)).toEqual([a, b]);
    }),
  );
});

test("all else is read as JSON.parse reads it", () => {
  const long = "12345678901234567890";
  const text = String.raw`[0.${long}, ${long}.5, ${long}e-3, 1e-${long}, "${long}", "\"${long}\\", "${"[".repeat(20)}", -1]`;
  expect(parse(`\uFEFF${text}`)).toEqual(JSON.parse(text));
});

test.for([
  ["{12345678901234567890: 1}", "not JSON"],
  ["[012345678901234567890]", "not JSON"],
  ['"open', "not JSON"],
  ["", "not JSON"],
  ["[".repeat(1e6), "nested at most 12 deep"],
  [`[${"{},".repeat(2 ** 18)}1]`, "at most 262,144 lists and objects"],
])("refusal %# names its cause", ([text, cause]) => {
  expect(() => parse(text)).toThrow(cause);
});

test("bytes that are not UTF-8 are refused, since they would become another id", () => {
  expect(() => parseJson(Buffer.from('"caf\xe9"', "latin1"))).toThrow("not UTF-8");
});
