// What the text of a cell, or the name of a column, looks like.

import { readingsOf } from "../../data/index.js";

/** A plain number may be a date too, but only its column's name can show that. */
export const isDate = (text: string): boolean => !/^\d+(?:\.\d+)?$/.test(text) && readingsOf(text).some(Boolean);

const AMOUNT =
  /^[\p{Sc} (+-]{0,3}(?:[A-Z]{3}\s)?\d[\d.,\s]{0,30}(?:[%\p{Sc})]|\s[\p{L}°/²³]{1,5}|(?<=[.,]\d+)\p{L}{1,3})?$/u;

/** A number as people write it, such as "$12.50", "45%" or "23.4 kg", whether or not a dense input would take it. */
export const isAmount = (text: string): boolean => AMOUNT.test(text);

/** What people type, and spreadsheets show, in place of a number. */
export const isPlaceholder = (text: string): boolean =>
  /^(?:[-–—.*_?x/ ]+|#+|#.{1,15}[!?]|#nv|unknown|missing|undefined|nil|n\.[ad]\.?|n\/?d|not available|tbd|[+-]?inf(?:inity)?)$/i.test(
    text,
  );

export const isSummaryName = (text: string): boolean =>
  /^(?:(?:grand |overall )?totals?|totale|sum|summe|suma|gesamt(?:summe|ergebnis)?|total g[eé]n[eé]ral|итого|合計|合计|average|mean):?$/i.test(
    text,
  );

/** The group that a pivot table's row such as "North Total" would sum up. */
export const subtotalGroup = (text: string): string | undefined =>
  (/^(.+) (?:(?:sub-?)?total|ergebnis|summe)$/i.exec(text) ?? /^(?:(?:sub-?)?total|summe) (.+)$/i.exec(text))?.[1];

/** The last word of "customerID", "created_at" or "Order No.", in lower case. */
function lastWord(name: string): string {
  const spaced = name.replaceAll(/(?<=\p{Ll})(?=\p{Lu})/gu, " ").toLowerCase();
  return spaced.match(/[\p{L}\p{N}]+/gu)?.at(-1) ?? "";
}

export const isIdName = (name: string): boolean =>
  /^(?:id|uuid|guid|key|code|zip|zipcode|postcode)$/.test(lastWord(name));

export const isTimeName = (name: string): boolean => /^(?:date|time|datetime|timestamp|ts|at)$/.test(lastWord(name));

export const isUserName = (name: string): boolean =>
  /^(?:user|customer|client|visitor|member|session|account)[ _-]?(?:id|key)?$|^uid$/i.test(name.trim());

export const isItemName = (name: string): boolean =>
  /^(?:item|product|movie|film|article|song|track|book|video|page)[ _-]?(?:id|key)?$|^(?:sku|asin|isbn)$/i.test(
    name.trim(),
  );

export const isClassName = (name: string): boolean => /^(?:class|category|intent)$/.test(lastWord(name));

/** The names that a label often has, the likeliest first. */
export const LABEL_NAMES = ["label", "target", "class", "outcome", "survived", "churn", "click", "clicked", "rating"];
