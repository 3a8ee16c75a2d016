// The protocol's schema for reflection. protobufjs names a map's entry type `Parameters` where the language requires
// `ParametersEntry`, and grpcurl then rejects the whole file.

import type { PackageDefinition } from "@grpc/proto-loader";
import descriptor, { type IDescriptorProto, type IFileDescriptorProto } from "protobufjs/ext/descriptor/index.js";

export function withValidMaps(definitions: PackageDefinition): PackageDefinition {
  const { FileDescriptorProto } = descriptor;
  const repair = (bytes: Buffer): Buffer => {
    const file = FileDescriptorProto.decode(bytes) as IFileDescriptorProto;
    file.messageType?.forEach(renameMapEntries);
    return Buffer.from(FileDescriptorProto.encode(file).finish());
  };
  return Object.fromEntries(
    Object.entries(definitions).map(([name, definition]) => {
      const files = definition.fileDescriptorProtos;
      return [name, Array.isArray(files) ? { ...definition, fileDescriptorProtos: files.map(repair) } : definition];
    }),
  ) as PackageDefinition;
}

function renameMapEntries({ field = [], nestedType = [] }: IDescriptorProto): void {
  for (const nested of nestedType) {
    renameMapEntries(nested);
    const { name = "", options } = nested;
    if (!options?.mapEntry || name.endsWith("Entry")) continue;
    nested.name = `${name}Entry`;
    for (const one of field) if (one.typeName === name) one.typeName = nested.name;
  }
}
