// Servers' statuses as tables for people.

import type { ServerStatus } from "../proto/index.js";
import { formatRanks } from "../util/index.js";
import { plural } from "./output.js";

export interface Answer {
  readonly address: string;
  readonly status?: ServerStatus;
}

type Row = readonly (string | number)[];

/** Names and causes come from other processes, and must not steer the terminal. */
export const plain = (text: string): string => text.replaceAll(/\p{Cc}/gu, " ");

const UNITS = ["B", "KiB", "MiB", "GiB", "TiB"];

export function formatBytes(bytes: number): string {
  const power = Math.min(UNITS.length - 1, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${(bytes / 1024 ** power).toFixed(Math.sign(power))} ${UNITS[power]}`;
}

/** Nothing, if there are no rows. */
export function table(header: Row, rows: readonly Row[]): string {
  if (rows.length === 0) return "";
  const cells = [header, ...rows].map((row) => row.map((cell) => plain(cell.toLocaleString("en"))));
  const widths = header.map((_, i) => cells.reduce((most, row) => Math.max(most, row.at(i)?.length ?? 0), 0));
  const lineOf = (row: string[]): string => row.map((cell, i) => cell.padEnd(widths[i])).join("  ");
  return cells.map((row) => lineOf(row).trimEnd()).join("\n");
}

function serverRow({ address, status }: Answer): Row {
  if (!status) return [address, "unreachable"];
  const { state, shard, shards, generation, recoveries, step, stepsPerSecond, bytesHeld, bytesIn, bytesOut } = status;
  const place = shards > 0 ? `${shard} of ${shards}` : "-";
  const bytes = [bytesHeld, bytesIn, bytesOut].map(formatBytes);
  return [
    address,
    state.toLowerCase(),
    place,
    String(generation),
    recoveries,
    step,
    stepsPerSecond.toFixed(1),
    ...bytes,
  ];
}

function remarks(address: string, { state, cause, missing }: ServerStatus): string[] {
  return [
    cause && `${address} ${state === "FAILED" ? "has failed" : "is recovering"}: ${plain(cause)}`,
    missing.length > 0 ? `${address} is waiting for ${formatRanks(missing, "trainer")}` : "",
  ].filter(Boolean);
}

function slowestOf({ slowest, isAsynchronous }: ServerStatus): string[] {
  if (!slowest) return [];
  const margin = isAsynchronous
    ? `${plural(slowest.stepsBehind, "step")} behind the fastest`
    : `${(1000 * slowest.secondsPerStep).toFixed(1)} ms a step behind the others`;
  return [`The slowest is trainer ${slowest.trainer}, ${margin}`];
}

export function formatStatuses(answers: readonly Answer[]): string {
  const known = answers.flatMap(({ address, status }) => (status ? [{ address, status }] : []));
  // Every server has the same trainers, and the first sees the most of their waits.
  const chief = known
    .map(({ status }) => status)
    .filter(({ trainers }) => trainers.length > 0)
    .sort((a, b) => a.shard - b.shard)
    .at(0);
  const trainers = chief?.trainers.map(({ rank, steps, waitSeconds }) => [rank, steps, `${waitSeconds.toFixed(1)} s`]);
  const tables = known.flatMap(({ address, status }) =>
    status.tables.map(({ name, rows, bytes, evicted, refused }) => [
      name,
      address,
      rows ?? "?",
      formatBytes(bytes),
      evicted ?? "?",
      refused ?? "?",
    ]),
  );
  const header = ["Server", "State", "Shard", "Generation", "Recoveries", "Step", "Steps/s", "Held", "In", "Out"];
  const notes = [
    ...known.flatMap(({ address, status }) => remarks(address, status)),
    ...(chief ? slowestOf(chief) : []),
  ];
  return [
    table(header, answers.map(serverRow)),
    table(["Trainer", "Steps", "Waited"], trainers ?? []),
    table(["Table", "Server", "Rows", "Held", "Evicted", "Refused"], tables),
    notes.join("\n"),
  ]
    .filter(Boolean)
    .join("\n\n");
}
