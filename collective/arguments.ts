// Checks on what a communicator is given. A call that fails them has no effect.

import { assertProtected, validateCredentials } from "../rpc/index.js";
import type { Address, Credentials, SettingNames } from "../rpc/index.js";
import { type ElementType, type Reduction, reductions } from "./elements.js";
import { type Data, Operand } from "./operands.js";

const DEFAULT_TIMEOUT_SECONDS = 300;
const MAX_TIMEOUT_SECONDS = 86_400;

export function assertInteger(name: string, value: number, min: number, max: number): void {
  if (!Number.isInteger(value) || value < min || value > max)
    throw new RangeError(`${name}: expected a whole number from ${min} to ${max}, found ${String(value)}`);
}

export function oneOf<T extends string>(name: string, value: T, choices: readonly T[]): T {
  if (!choices.includes(value)) throw new TypeError(`${name}: expected one of ${choices.join(", ")}, found ${value}`);
  return value;
}

export const checkOp = ({ op = "sum" }: { op?: Reduction }): Reduction => oneOf("op", op, reductions);

/** Stands for an argument that this rank has no use for. */
export const UNUSED = Symbol("unused");
type Given = Data | undefined | typeof UNUSED;

const OPTION_NAMES: SettingNames = {
  cert: "`tls.cert`",
  key: "`tls.key`",
  ca: "`tls.ca`",
  name: "`tls.name`",
  token: "`token`",
  insecure: "`insecure`",
};

/** Adds the credentials to the address, and throws unless it is safe to listen with them. */
export function withCredentials(address: Address, options: Credentials & { insecure?: boolean }): Address {
  const { tls, token, insecure } = options;
  if (tls !== undefined && typeof tls !== "object")
    throw new TypeError(`tls: expected an object, found a ${typeof tls}`);
  for (const [name, value] of Object.entries({ ...tls, token }))
    if (value !== undefined && typeof value !== "string")
      throw new TypeError(`${name === "token" ? name : `tls.${name}`}: expected a string`);
  const result = { ...address, credentials: validateCredentials({ tls, token }, OPTION_NAMES) };
  assertProtected(result, "listen", insecure, OPTION_NAMES);
  return result;
}

export function checkTimeout({ timeout = DEFAULT_TIMEOUT_SECONDS }: { timeout?: number }): number {
  if (typeof timeout === "number" && timeout > 0 && timeout <= MAX_TIMEOUT_SECONDS) return timeout;
  throw new RangeError(`timeout: expected seconds above 0 and up to ${MAX_TIMEOUT_SECONDS}, found ${timeout}`);
}

export function overlap(a: Uint8Array, b: Uint8Array): boolean {
  return a.buffer === b.buffer && a.byteOffset < b.byteOffset + b.length && b.byteOffset < a.byteOffset + a.length;
}

type Checked<Argument> = Argument extends typeof UNUSED ? undefined : Operand;

/**
 * A call's input and output hold `inBlocks` and `outBlocks` blocks of one size. If they overlap, they must be the
 * same, or the smaller must be block `own` of the larger.
 */
export function checkOperands<In extends Given, Out extends Given>(
  data: In,
  out: Out,
  { type }: { type?: ElementType },
  inBlocks: number,
  outBlocks: number,
  own = 0,
): [Checked<In>, Checked<Out>] {
  const check = (name: string, given: Given): Operand | undefined =>
    given === UNUSED ? undefined : new Operand(name, given!, type);
  const input = check("data", data);
  const output = (out as Given) === data ? input : check("out", out);
  input?.assertUsage("COPY_SRC");
  output?.assertUsage("COPY_DST");
  if (input && input.count % inBlocks !== 0)
    throw new RangeError(`data: expected a multiple of ${inBlocks} elements, found ${input.count}`);
  if (input && output) {
    const expected = `${(input.count / inBlocks) * outBlocks} ${input.type}`;
    if (`${output.count} ${output.type}` !== expected)
      throw new RangeError(`out: expected ${expected}, found ${output.count} ${output.type}`);
    const [smaller, larger] = [input.bytes, output.bytes].sort((a, b) => a.length - b.length);
    if (overlap(smaller, larger) && smaller.byteOffset !== larger.byteOffset + own * smaller.length)
      throw new RangeError(
        `out: overlaps data, but ${inBlocks === outBlocks ? "is not the same" : `not as block ${own}`}`,
      );
  }
  return [input as Checked<In>, output as Checked<Out>];
}
