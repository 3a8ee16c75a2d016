// An ONNX file: the few fields of ONNX's messages that a model needs, and their encoding.

import protobuf from "protobufjs";
import { product, type Shape } from "../../compute/index.js";
import { UsageError } from "../../files/index.js";

const SCHEMA = `
  syntax = "proto2";
  message Model {
    optional int64 irVersion = 1;
    optional string producerName = 2;
    optional Graph graph = 7;
    repeated OperatorSet opsetImport = 8;
  }
  message OperatorSet { optional string domain = 1; optional int64 version = 2; }
  message Graph {
    repeated Node node = 1;
    optional string name = 2;
    repeated Tensor initializer = 5;
    repeated Port input = 11;
    repeated Port output = 12;
  }
  message Node {
    repeated string input = 1;
    repeated string output = 2;
    optional string name = 3;
    optional string opType = 4;
    repeated Attribute attribute = 5;
  }
  message Attribute {
    enum Kind { FLOAT = 1; INT = 2; STRING = 3; INTS = 7; STRINGS = 8; }
    optional string name = 1;
    optional float f = 2;
    optional int64 i = 3;
    optional string s = 4;
    repeated int64 ints = 8;
    repeated string strings = 9;
    optional Kind type = 20;
  }
  message Tensor { repeated int64 dims = 1; optional int32 dataType = 2; optional string name = 8; optional bytes rawData = 9; }
  message Port { optional string name = 1; optional Type type = 2; }
  message Type { optional TensorType tensorType = 1; }
  message TensorType { optional int32 elemType = 1; optional Shape shape = 2; }
  message Shape { repeated Dimension dim = 1; }
  message Dimension { optional int64 dimValue = 1; optional string dimParam = 2; }
`;

/** The versions of ONNX 1.12, the first with LayerNormalization. */
const IR_VERSION = 8;
const OPSET = 17;

/** Protocol Buffers' limit on a message. */
export const MAX_BYTES = 2 ** 31 - 1;

export const elementTypes = {
  float32: { code: 1, bytes: 4 },
  int32: { code: 6, bytes: 4 },
  int64: { code: 7, bytes: 8 },
  float64: { code: 11, bytes: 8 },
};
export type ElementType = keyof typeof elementTypes;

/** An input or output of the graph. A size that is text is free. */
export interface Port {
  readonly name: string;
  readonly type: ElementType;
  readonly shape: readonly (number | string)[];
}

/** A plain number is an integer. */
type Attribute = number | string | readonly number[] | readonly string[] | { readonly float: number };

export interface Node {
  readonly op: string;
  readonly inputs: readonly string[];
  readonly output: string;
  readonly attributes: Readonly<Record<string, Attribute>>;
}

export interface Initializer {
  readonly name: string;
  readonly type: ElementType;
  readonly shape: Shape;
  /** Called only once the file is known to fit. */
  values(): ArrayBufferView | Promise<ArrayBufferView>;
}

export interface OnnxGraph {
  readonly inputs: readonly Port[];
  readonly outputs: readonly Port[];
  readonly nodes: readonly Node[];
  readonly initializers: readonly Initializer[];
}

/** `path` names the model in messages. */
export async function encodeModel(graph: OnnxGraph, path: string): Promise<Uint8Array> {
  const Model = protobuf.parse(SCHEMA).root.lookupType("Model");
  const header = { irVersion: IR_VERSION, producerName: "scull", opsetImport: [{ domain: "", version: OPSET }] };
  const encode = (data: readonly Uint8Array[]): protobuf.Writer =>
    Model.encode(Model.fromObject({ ...header, graph: graphMessage(graph, data) }));

  // Data comes with a tag and a length, and lengthens its tensor's and the graph's lengths.
  const sizes = graph.initializers.map(({ type, shape }) => product(shape) * elementTypes[type].bytes + 16);
  const bytes = sizes.reduce((a, b) => a + b, encode([]).len);
  if (bytes > MAX_BYTES) {
    const { name } = graph.initializers[sizes.indexOf(sizes.reduce((a, b) => Math.max(a, b)))];
    const found = `this model needs ${Math.ceil((100 * bytes) / 2 ** 30) / 100} GiB, and its largest tensor is ${name}`;
    throw new UsageError(`${path}: an ONNX file holds less than 2 GiB, but ${found}; --format npy has no limit`);
  }

  const data: Uint8Array[] = [];
  for (const initializer of graph.initializers) {
    const { buffer, byteOffset, byteLength } = await initializer.values();
    data.push(new Uint8Array(buffer, byteOffset, byteLength));
  }
  return encode(data).finish();
}

function graphMessage({ inputs, outputs, nodes, initializers }: OnnxGraph, data: readonly Uint8Array[]): object {
  return {
    name: "model",
    input: inputs.map(portMessage),
    output: outputs.map(portMessage),
    node: nodes.map(({ op, inputs, output, attributes }) => ({
      name: output,
      opType: op,
      input: inputs,
      output: [output],
      attribute: Object.entries(attributes).map(([name, value]) => ({ name, ...attributeMessage(value) })),
    })),
    initializer: initializers.map(({ name, type, shape }, i) => ({
      name,
      dataType: elementTypes[type].code,
      dims: shape,
      rawData: data[i],
    })),
  };
}

function portMessage({ name, type, shape }: Port): object {
  const dim = shape.map((size) => (typeof size === "string" ? { dimParam: size } : { dimValue: size }));
  return { name, type: { tensorType: { elemType: elementTypes[type].code, shape: { dim } } } };
}

function attributeMessage(value: Attribute): object {
  if (typeof value === "number") return { type: "INT", i: value };
  if (typeof value === "string") return { type: "STRING", s: value };
  if ("float" in value) return { type: "FLOAT", f: value.float };
  return typeof value[0] === "string" ? { type: "STRINGS", strings: value } : { type: "INTS", ints: value };
}
