// Cuts text into extended grapheme clusters, in linear time.

/** `Intl.Segmenter` copies its whole text for each cluster, so it is given this many code units at a time. */
const WINDOW = 256;

let segmenter: Intl.Segmenter | undefined;

export function* graphemesOf(text: string): Generator<string, void> {
  segmenter ??= new Intl.Segmenter("en", { granularity: "grapheme" });
  let start = 0;
  let size = WINDOW;
  while (start < text.length) {
    const from = start;
    const end = from + size + Number(text.codePointAt(from + size - 1)! > 0xffff);
    for (const { segment } of segmenter.segment(text.slice(from, end))) {
      // The window's last cluster may go on beyond it.
      if (start + segment.length === end && end < text.length) break;
      yield segment;
      start += segment.length;
      if (size > WINDOW) break;
    }
    size = start === from ? 2 * size : WINDOW;
  }
}
