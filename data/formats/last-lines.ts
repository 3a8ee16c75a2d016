// Leaves out the blank lines that end a file, which editors add unasked, where those between its rows are rows.

import type { TextBlock } from "../files.js";

export async function* withoutLastBlankLines(blocks: AsyncIterable<TextBlock>): AsyncGenerator<TextBlock> {
  let heldLines = 0;
  for await (const { text, line, last } of blocks) {
    let end = text.length;
    while (text[end - 1] === "\n") end--;
    if (end === 0) {
      heldLines += text.length;
      if (last) yield { text: "", line, last };
      continue;
    }
    yield { text: "\n".repeat(heldLines) + text.slice(0, end + 1), line: line - heldLines, last };
    heldLines = text.length - end - 1;
  }
}
