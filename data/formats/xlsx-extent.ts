// Measures a workbook's sheets from the references of their cells. The library gives each row as a list up to its last
// column, and parses ahead of its reader, so a small file could fill the heap before a row is counted.

const CELL_REFERENCE = /<(?:\w+:)?c\s[^<>]*?\br="([A-Z]{1,3})(\d+)"/g;
/** Longer than any tag of a cell. */
const CARRIED_CHARACTERS = 1024;

const attributeOf = (tag: string, name: string): string | undefined =>
  new RegExp(`\\s${name}=["']([^"']*)`).exec(tag)?.[1];

export class SheetExtents {
  readonly #cells = new Map<string, number>();
  #workbook = "";
  #relationships = "";

  /** Returns the function that takes the content of one part of the archive, piece by piece. */
  readerOf(part: string): (piece: Buffer) => void {
    if (part.endsWith("/workbook.xml")) return (piece) => void (this.#workbook += piece.toString("latin1"));
    if (part.endsWith("/workbook.xml.rels")) return (piece) => void (this.#relationships += piece.toString("latin1"));
    if (!part.includes("worksheets/")) return () => {};
    let carried = "";
    let lastRow = "";
    let width = 0;
    let cells = 0;
    return (piece) => {
      const text = carried + piece.toString("latin1");
      const cut = text.lastIndexOf("<");
      carried = cut < 0 ? "" : text.slice(cut, cut + CARRIED_CHARACTERS);
      for (const [, letters, row] of text.matchAll(CELL_REFERENCE)) {
        let column = 0;
        for (let i = 0; i < letters.length; i++) column = 26 * column + letters.charCodeAt(i) - 64;
        if (row !== lastRow) width = 0;
        lastRow = row;
        cells += Math.max(0, column - width);
        width = Math.max(width, column);
      }
      this.#cells.set(part, cells);
    };
  }

  /** At least this many cells lie in the rows of a sheet, each up to its last. `sheet` counts from 0. */
  cellsIn(sheet: number): number {
    const id = attributeOf(this.#workbook.match(/<(?:\w+:)?sheet\s[^<>]*/g)?.[sheet] ?? "", "\\w+:id");
    const link = this.#relationships.match(/<[^<>]*/g)?.find((tag) => id && attributeOf(tag, "Id") === id);
    const target = attributeOf(link ?? "", "Target");
    const [, cells = 0] = [...this.#cells].find(([part]) => target && `/${part}`.endsWith(target)) ?? [];
    return cells;
  }
}
