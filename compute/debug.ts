// Shows what is compiled. SCULL_DEBUG=1 writes it to standard error, and SCULL_DEBUG=DIR to a file for each program.

import { mkdirSync, writeFileSync } from "node:fs";
import { hostname } from "node:os";
import { join } from "node:path";
import { UsageError } from "../files/index.js";
import { type Assignment, dependencyOrder, type Tensor } from "./graph/tensor.js";
import type { Launch } from "./lowering/launches.js";
import { summarize } from "./lowering/summary.js";

let programCount = 0;

/** Prints a program's graph, and then each launch with its code. */
export function debugProgram(
  device: string,
  assignments: readonly Assignment[],
  launches: readonly Launch[],
  generate: (launch: Launch, index: number) => string,
): void {
  writeDebug(device, () => {
    const nodes = dependencyOrder(assignments.flatMap(({ value, target }) => [value, target]));
    const ids = new Map(nodes.map((node, i) => [node, `%${i}`]));
    const graph = nodes.map((node) => {
      const call = `${describeOp(node)}(${node.inputs.map((input) => ids.get(input)).join(", ")})`;
      return `${ids.get(node)} = ${call}: ${node.storage}[${node.shape.join(", ")}]${node.label && `  # ${node.label}`}`;
    });
    const writes = assignments.map(
      ({ target, offset, value }) => `${ids.get(target)}[${offset}:] <- ${ids.get(value)}`,
    );
    const kernels = launches.map((launch, i) => {
      const { kind, description, layer } = summarize(launch);
      const [{ loop }] = launch;
      const repeats = loop && !loop.persistentGroups ? `, in a loop of ${loop.steps} steps` : "";
      return `\n## Launch ${i}: ${kind} ${description}${repeats}${layer && ` (${layer})`}\n${indent(generate(launch, i))}`;
    });
    return ["## Graph", ...graph, ...writes, ...kernels].join("\n");
  });
}

export const debugShader = (device: string, code: string): void =>
  writeDebug(device, () => `## Hand-written shader\n${indent(code)}`);

function writeDebug(device: string, print: () => string): void {
  const setting = process.env.SCULL_DEBUG;
  if (!setting || setting === "0") return;
  const name = `${hostname()}-${process.pid}-${String(++programCount).padStart(4, "0")}`;
  const text = `# Program ${name} on ${device}\n\n${print()}\n\n`;
  if (setting === "1") return void process.stderr.write(text);
  try {
    mkdirSync(setting, { recursive: true });
    writeFileSync(join(setting, `${name}.txt`), text);
  } catch (error) {
    throw new UsageError(`SCULL_DEBUG: expected 1 or a folder that can be written: ${(error as Error).message}`);
  }
}

function describeOp({ primitive }: Tensor): string {
  if (primitive.kind === "elementwise") return primitive.operation;
  if (primitive.kind === "reduce") return `reduce<${primitive.reducer}, axes ${primitive.axes.join()}>`;
  if (primitive.kind === "constant") return `constant<${primitive.value}>`;
  return primitive.kind;
}

/** Indents WGSL or WAT by its brackets, and drops blank lines. */
function indent(code: string): string {
  let depth = 0;
  return code.replaceAll(/\s*(\S.*)\s*/g, (_, line: string) => {
    const margin = "  ".repeat(depth - Number(line.startsWith("}")));
    depth += line.split(/[({]/).length - line.split(/[)}]/).length;
    return `${margin}${line}\n`;
  });
}
