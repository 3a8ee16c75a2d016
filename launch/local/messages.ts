// What a launcher and its children say to each other.

import type { DeviceChoice } from "../../compute/index.js";
import type { JobSnapshot, RunEvent } from "../../job/index.js";
import type { Address } from "../../rpc/index.js";
import type { TrainerRequest } from "../../trainer/index.js";

export type Command =
  | {
      readonly kind: "serve";
      readonly address: Address;
      readonly device: DeviceChoice;
      readonly threads: number;
      readonly wirePorts: readonly number[];
      readonly folder?: string;
      readonly timeoutSeconds: number;
      readonly leaseSeconds: number;
    }
  | { readonly kind: "train"; readonly request: TrainerRequest; readonly snapshot: JobSnapshot }
  | { readonly kind: "stop" };

export type ChildMessage =
  | { readonly kind: "listening"; readonly address: Address }
  | { readonly kind: "event"; readonly event: RunEvent }
  | { readonly kind: "loss"; readonly generation: number; readonly message: string }
  | { readonly kind: "signalled"; readonly signal: string }
  | { readonly kind: "failed"; readonly message: string; readonly cause: "usage" | "loss" | "other" };
