// The pages that users read, and the samples in them.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";

export const root = join(import.meta.dirname, "../..");

export const read = (path: string): string => readFileSync(join(root, path), "utf8");

export const pages: string[] = [
  ...readdirSync(root),
  ...["docs", "examples"].flatMap((folder) =>
    readdirSync(join(root, folder), { recursive: true, encoding: "utf8" }).map((name) => join(folder, name)),
  ),
].filter((name) => name.endsWith(".md"));

/** The fenced blocks whose language matches the pattern `language`. */
export const blocksOf = (text: string, language: string): string[] =>
  [...text.matchAll(new RegExp(`\`\`\`(?:${language})\\n(.*?)\`\`\``, "gs"))].map(([, block]) => block);

/** The `scull` commands in a page's shell blocks, from that word on. */
export const commandsOf = (text: string): string[] =>
  blocksOf(text, "sh|bash|console").flatMap(
    (block) => block.replaceAll("\\\n", " ").match(/(?<=^ *(\$ )?(npx )?)scull( .*)?$/gm) ?? [],
  );

/** The words after `scull`, as a shell gives them: up to a comment, a pipe or a redirection. */
export function argumentsOf(command: string): string[] {
  const words: string[] = command.match(/(?:"[^"]*"|'[^']*'|\S)+/g)!;
  const end = words.findIndex((word) => /^[#|>&]/.test(word));
  return words.slice(1, end < 0 ? undefined : end).map((word) => word.replaceAll(/(["'])(.*?)\1/g, "$2"));
}
