// What layers, costs and evaluators share: each is one declaration, from which its schema and its docs are made.

import { z } from "zod";

export interface Declaration<Type extends string, Options extends z.ZodRawShape> {
  readonly type: Type;
  readonly description: string;
  readonly options: Options;
}

export type Parsed<Shape extends z.ZodRawShape> = z.output<z.ZodObject<Shape>>;

export type Schema<Type extends string, Shape> = z.ZodObject<{ type: z.ZodLiteral<Type> } & Shape, z.core.$strict>;

/** `common` has the options that every declaration of its kind takes. */
export function createSchema<Type extends string, Common extends z.ZodRawShape, Options extends z.ZodRawShape>(
  { type, description, options }: Declaration<Type, Options>,
  common: Common,
): Schema<Type, Common & Options> {
  const schema = z.strictObject({ type: z.literal(type), ...common, ...options }).describe(description);
  return schema as Schema<Type, Common & Options>;
}
