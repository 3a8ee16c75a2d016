// Turns tokens back into text as they arrive. The pieces add up to what the Rust library makes of all the tokens.

import { isUtf8 } from "node:buffer";
import { UsageError } from "../../files/index.js";
import { fromByteLevel } from "./byte-level.js";
import { createReplacer } from "./patterns.js";
import type { DecoderConfig } from "./schema.js";

/** A stage gives the tokens that are final, and may hold others back until `finish`. */
export interface Decoder {
  push(token: string): string[];
  finish?(): string[];
}

function mapping(map: (token: string, isFirst: boolean) => string): Decoder {
  let count = 0;
  return { push: (token) => [map(token, count++ === 0)] };
}

function byteLevel(): Decoder {
  const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  return {
    push: (token) => [decoder.decode(fromByteLevel(token), { stream: true })],
    finish: () => [decoder.decode()],
  };
}

/** A run of tokens such as <0xE2> is decoded whole, and one bad byte spoils all of it. */
function byteFallback(): Decoder {
  const run: number[] = [];
  function finish(): string[] {
    if (run.length === 0) return [];
    const bytes = Buffer.from(run.splice(0));
    return isUtf8(bytes) ? [bytes.toString()] : Array.from(bytes, () => "\uFFFD");
  }
  return {
    push(token) {
      if (!/^<0x[\dA-Fa-f]{2}>$/.test(token)) return [...finish(), token];
      run.push(Number(token.slice(1, -1)));
      return [];
    },
    finish,
  };
}

/** After `Fuse`, the tokens are one text, of which only the start is stripped. */
function strip({ content, start }: DecoderConfig & { type: "Strip" }, isFused: boolean): Decoder {
  let left = start;
  return mapping((token) => {
    if (!isFused) left = start;
    for (; left > 0 && token.startsWith(content); left--) token = token.slice(content.length);
    if (token) left = 0;
    return token;
  });
}

const cleanUp = (text: string): string =>
  text
    .replace(/ ([.?!,]|n't|'m|'s|'ve|'re)/g, "$1")
    .replaceAll(" ' ", "'")
    .replaceAll(" do not", " don't");

function stageFactory(config: DecoderConfig, isFused: boolean): () => Decoder {
  if (isFused && config.type !== "Strip" && config.type !== "Fuse")
    throw new UsageError(`decoder: ${config.type} is not supported once the tokens have been joined`);
  switch (config.type) {
    case "ByteLevel":
      return byteLevel;
    case "ByteFallback":
      return byteFallback;
    case "Fuse":
      return () => mapping((token) => token);
    case "Strip":
      return () => strip(config, isFused);
    case "Replace": {
      const replace = createReplacer(config);
      return () => mapping(replace);
    }
    case "Metaspace": {
      const prepends = config.add_prefix_space && config.prepend_scheme !== "never";
      return () => mapping((token, isFirst) => token.replaceAll(config.replacement, isFirst && prepends ? "" : " "));
    }
    case "WordPiece":
      return () =>
        mapping((token, isFirst) => {
          const text = isFirst
            ? token
            : token.startsWith(config.prefix)
              ? token.slice(config.prefix.length)
              : ` ${token}`;
          return config.cleanup ? cleanUp(text) : text;
        });
  }
}

const joinsTokens = ({ type }: DecoderConfig): boolean => type === "Fuse" || type === "ByteLevel";

/** Returns a maker of decoders, each for one text. With no stages, spaces part the tokens. Throws UsageError. */
export function decoderFactory(configs: readonly DecoderConfig[]): () => Required<Decoder> {
  const factories =
    configs.length > 0
      ? configs.map((config, i) => stageFactory(config, configs.slice(0, i).some(joinsTokens)))
      : [() => mapping((token, isFirst) => (isFirst ? token : ` ${token}`))];
  return () => {
    const stages = factories.map((create) => create());
    const pass = (tokens: string[], isLast: boolean): string[] =>
      stages.reduce(
        (some, stage) => [...some.flatMap((token) => stage.push(token)), ...((isLast && stage.finish?.()) || [])],
        tokens,
      );
    return { push: (token) => pass([token], false), finish: () => pass([], true) };
  };
}
