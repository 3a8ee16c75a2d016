// The limits on a request that need no knowledge of the job. Its bytes are counted before it is decoded, and its fields
// before a handler sees them. docs/operations.md lists them all.

import { TERMS_IN_CALL } from "../../optimizers/index.js";
import type { ParameterServerDefinition } from "../../proto/index.js";
import { MAX_MESSAGE_BYTES, PIECE_SIZE, PreconditionError } from "../../rpc/index.js";
import { stepActions } from "../updater.js";

export type Call = keyof ParameterServerDefinition;
type Request<Name extends Call> = ReturnType<ParameterServerDefinition[Name]["requestDeserialize"]>;

export const MAX_SECONDS = 86_400;
const MAX_OPERATIONS = 64;

const SMALL_BYTES = 1 << 14;
const PIECE_BYTES = 4 * PIECE_SIZE;

export function expectWithin(what: string, found: number, least: number, most = Number.MAX_SAFE_INTEGER): void {
  if (!(found >= least && found <= most))
    throw new PreconditionError(`${what}: expected ${least} to ${most}, found ${found}`);
}

/** A decoder passes on a number that its enum lacks. */
function expectOneOf(what: string, found: string, known: readonly string[]): void {
  if (!known.includes(found))
    throw new PreconditionError(`${what}: expected one of ${known.join(", ")}, found ${found}`);
}

function expectLossScale(values: readonly number[]): void {
  if (values.length !== 2 || !(values[0] > 0 && values[1] >= 0) || !values.every(Number.isFinite))
    throw new PreconditionError("a loss scale has 2 numbers: a factor above 0, and a count of steps");
}

interface Limits<Name extends Call> {
  readonly bytes: number;
  readonly check?: (request: Request<Name>) => void;
}

const small = { bytes: SMALL_BYTES };
const piece = { bytes: PIECE_BYTES + SMALL_BYTES };

export const limits: { readonly [Name in Call]: Limits<Name> } = {
  Attend: { bytes: 1 << 22 },
  Muster: small,
  Write: piece,
  Start: { ...small, check: ({ lossScale }) => expectLossScale(lossScale) },
  Read: { ...small, check: ({ size }) => expectWithin("the values to read", size, 1, PIECE_SIZE) },
  Push: piece,
  FinishBatch: {
    ...small,
    check({ pass, wish }) {
      expectWithin("the pass", pass, 0);
      expectOneOf("the wish", wish, stepActions);
    },
  },
  Pull: {
    bytes: MAX_MESSAGE_BYTES,
    check({ stamp, verdict, lossScale }) {
      expectWithin("the step", stamp?.step ?? 0, 0);
      if (verdict.length !== 0 && verdict.length !== 2) throw new PreconditionError("a verdict has 2 numbers");
      if (lossScale.length > 0) expectLossScale(lossScale);
    },
  },
  PullRows: { ...piece, check: ({ pass }) => expectWithin("the pass", pass, 0) },
  PushRows: { ...piece, check: ({ place }) => expectWithin("the place", place, 0, 2 ** 32) },
  WriteRows: piece,
  ListRows: small,
  CountRows: small,
  Operate: {
    ...small,
    check: ({ operations }) => expectWithin("the operations", operations.length, 0, MAX_OPERATIONS),
  },
  Sum: { ...piece, check: ({ terms }) => expectWithin("the terms", terms.length, 0, TERMS_IN_CALL) },
  Hand: {
    ...piece,
    check({ values: { length } }) {
      expectWithin("the bytes to hand over", length, 0, PIECE_BYTES);
      if (length % 4 !== 0) throw new PreconditionError(`${length} bytes are not a whole number of f32`);
    },
  },
  Take: small,
  Status: small,
  Claim: {
    ...small,
    check({ wish, ending, round }) {
      expectOneOf("the wish", wish, stepActions);
      expectOneOf("the ending", ending, ["NONE", "FINISHED", "STOPPED"]);
      for (const key of ["pass", "batch", "end"] as const) expectWithin(`the round's ${key}`, round?.[key] ?? 0, 0);
    },
  },
};

/** The service, but that it decodes no request which is too long. */
export function limited(service: ParameterServerDefinition): ParameterServerDefinition {
  const methods = Object.entries(limits).map(([name, { bytes: most }]) => {
    const method = service[name as Call];
    const requestDeserialize = (bytes: Buffer): unknown => {
      expectWithin(`the bytes of ${name}'s request`, bytes.length, 0, most);
      return method.requestDeserialize(bytes);
    };
    return [name, { ...method, requestDeserialize }];
  });
  return Object.fromEntries(methods) as ParameterServerDefinition;
}
