// HTML and SVG from templates, in which every value is text unless it is markup already.

export class Markup {
  constructor(readonly source: string) {}
}

type Content = Markup | string | number | false | undefined | readonly Content[];

function sourceOf(content: Content): string {
  if (content instanceof Markup) return content.source;
  if (Array.isArray(content)) return content.map(sourceOf).join("");
  // Numbers are pixels or fractions, for which two decimals are enough.
  if (typeof content === "number") return String(Math.round(100 * content) / 100);
  return typeof content === "string" ? content.replaceAll(/[&<>"']/g, (sign) => `&#${sign.charCodeAt(0)};`) : "";
}

export const markup = (parts: TemplateStringsArray, ...values: Content[]): Markup =>
  new Markup(parts.reduce((source, part, i) => source + sourceOf(values[i - 1]) + part));

export const svg = (width: number, height: number, label: string, content: Content): Markup =>
  markup`<svg viewBox="0 0 ${width} ${height}" width="${width}" role="img" aria-label="${label}">${content}</svg>`;

export const card = (title: string, aside: Content, content: Content, kind = ""): Markup =>
  markup`<section class="card ${kind}"><header><h2>${title}</h2><p>${aside}</p></header>${content}</section>\n`;
