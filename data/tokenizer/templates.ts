// A tokenizer's last stage, which puts special tokens around one text or two, and gives each token a type.

import { UsageError } from "../../files/index.js";
import type { PostProcessorConfig } from "./schema.js";

/** Each part is a special token, or the place of the first or second text. */
export type Template = readonly ({ readonly type: number } & ({ readonly id: number } | { readonly text: 0 | 1 }))[];

export interface Templates {
  readonly single: Template;
  readonly pair: Template;
}

const FIRST = { text: 0, type: 0 } as const;
const SECOND = { text: 1, type: 1 } as const;

/** Throws UsageError. */
export function templatesOf(configs: readonly PostProcessorConfig[]): Templates {
  // ByteLevel changes only offsets.
  const [config, ...others] = configs.filter((one) => one.type !== "ByteLevel");
  if (others.length > 0) throw new UsageError("post_processor: more than one that adds tokens is not supported");
  if (!config) return { single: [FIRST], pair: [FIRST, SECOND] };
  if (config.type === "TemplateProcessing") {
    const resolve = (parts: typeof config.single): Template =>
      parts.flatMap((part): Template => {
        if ("Sequence" in part) return [{ text: part.Sequence.id === "A" ? 0 : 1, type: part.Sequence.type_id }];
        const { id: name, type_id: type } = part.SpecialToken;
        if (Object.hasOwn(config.special_tokens, name))
          return config.special_tokens[name].ids.map((id) => ({ id, type }));
        throw new UsageError(`post_processor: special_tokens lacks ${JSON.stringify(name)}`);
      });
    const single = resolve(config.single);
    if (single.some((part) => "text" in part && part.text === 1))
      throw new UsageError("post_processor: the template of a single text has a second one");
    return { single, pair: resolve(config.pair) };
  }
  const [cls, sep] = [config.cls, config.sep].map(([, id]) => ({ id, type: 0 }));
  const single = [cls, FIRST, sep];
  const second = config.type === "BertProcessing" ? [SECOND, { ...sep, type: 1 }] : [sep, { ...SECOND, type: 0 }, sep];
  return { single, pair: [...single, ...second] };
}

export const countSpecialTokens = (template: Template): number => template.filter((part) => "id" in part).length;

/** The tokens of `texts` in their template. */
export function fillTemplate(
  template: Template,
  texts: readonly (readonly number[])[],
): { ids: number[]; types: number[] } {
  const ids: number[] = [];
  const types: number[] = [];
  for (const part of template) {
    for (const id of "id" in part ? [part.id] : texts[part.text]) {
      ids.push(id);
      types.push(part.type);
    }
  }
  return { ids, types };
}
