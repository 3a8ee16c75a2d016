// The limits on a request that need no knowledge of the job. Its bytes are checked before it is decoded, and its fields
// before a handler sees them. docs/operations.md lists them all.

import { TERMS_IN_CALL } from "../../optimizers/index.js";
import type { Fragment, ParameterServerDefinition } from "../../proto/index.js";
import { MAX_MESSAGE_BYTES, PIECE_SIZE, PreconditionError } from "../../rpc/index.js";
import { stepActions } from "../process-group.js";

export type MethodName = keyof ParameterServerDefinition;
type Request<Name extends MethodName> = ReturnType<ParameterServerDefinition[Name]["requestDeserialize"]>;

export const MAX_TRAINERS = 1024;
export const MAX_SECONDS = 86_400;
const MAX_OPERATIONS = 64;

const SMALL_BYTES = 1 << 14;
const PIECE_BYTES = 4 * PIECE_SIZE;

export function expectWithin(what: string, found: number, min: number, max = Number.MAX_SAFE_INTEGER): void {
  if (!(found >= min && found <= max))
    throw new PreconditionError(`${what}: expected ${min} to ${max}, found ${found}`);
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

function expectFragment(fragment: Fragment | null): void {
  if (fragment) expectWithin("the fragment", fragment.index, 0, fragment.count - 1);
}

interface Limits<Name extends MethodName> {
  readonly bytes: number;
  readonly check?: (request: Request<Name>) => void;
}

const small = { bytes: SMALL_BYTES };
const piece = { bytes: PIECE_BYTES + SMALL_BYTES };

export const limits: { readonly [Name in MethodName]: Limits<Name> } = {
  Connect: { bytes: 1 << 22 },
  AssignRank: small,
  HeldState: small,
  Write: piece,
  Start: { ...small, check: ({ lossScale }) => expectLossScale(lossScale) },
  Read: { ...small, check: ({ size }) => expectWithin("the values to read", size, 1, PIECE_SIZE) },
  Push: piece,
  FinishBatch: {
    ...piece,
    check({ header, pass, outerStep, requested, fragment, recoveryState }) {
      expectFragment(fragment);
      for (const key of ["pass", "batch"] as const)
        expectWithin(`the recovery state's ${key}`, recoveryState?.[key] ?? 0, 0);
      expectWithin("the pass", pass, 0);
      expectWithin("the outer optimizer's step", outerStep, 0, (header?.step ?? 0) + 1);
      expectOneOf("the requested action", requested, stepActions);
    },
  },
  Pull: {
    bytes: MAX_MESSAGE_BYTES,
    check({ header, scaleAndProceed, lossScale, fragment, pass }) {
      expectFragment(fragment);
      expectWithin("the pass", pass, 0);
      expectWithin("the step", header?.step ?? 0, 0);
      if (scaleAndProceed.length !== 0 && scaleAndProceed.length !== 2)
        throw new PreconditionError("scale_and_proceed has 2 numbers");
      if (lossScale.length > 0) expectLossScale(lossScale);
    },
  },
  PullRows: { ...piece, check: ({ pass }) => expectWithin("the pass", pass, 0) },
  PushRows: { ...piece, check: ({ sumOrder }) => expectWithin("the order of the sum", sumOrder, 0, 2 ** 32) },
  WriteRows: piece,
  ListRows: small,
  ListChanges: small,
  CountRows: small,
  SaveShard: {
    ...small,
    check({ tag }) {
      if (!/^([\da-f]{8})?$/.test(tag)) throw new PreconditionError("a tag has 8 hex digits");
    },
  },
  RunVectorOps: {
    ...small,
    check: ({ operations }) => expectWithin("the operations", operations.length, 0, MAX_OPERATIONS),
  },
  AllReduce: { ...piece, check: ({ terms }) => expectWithin("the terms", terms.length, 0, TERMS_IN_CALL) },
  Send: {
    ...piece,
    check({ values: { length } }) {
      expectWithin("the bytes to send", length, 0, PIECE_BYTES);
      if (length % 4 !== 0) throw new PreconditionError(`${length} bytes are not a whole number of f32`);
    },
  },
  Recv: small,
  HoldTables: { bytes: 1 << 22 },
  EraseRows: piece,
  Status: small,
  Claim: {
    ...small,
    check({ requested, ending, round }) {
      expectOneOf("the requested action", requested, stepActions);
      expectOneOf("the ending", ending, ["NONE", "FINISHED", "STOPPED"]);
      for (const key of ["pass", "batch", "end"] as const) expectWithin(`the round's ${key}`, round?.[key] ?? 0, 0);
    },
  },
};
