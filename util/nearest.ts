// Finds the name that a user most likely meant, for "did you mean" in error messages.
import { distance } from "fastest-levenshtein";

/** An edit distance takes a time that grows with the product of two lengths, and nobody types a name this long. */
const LONGEST_NAME = 256;

/**
 * The choice closest to `found`, ignoring case; the first of equals. A choice is near if edits to at most half of its
 * letters (or to two) reach it, or if one name holds the other, as "rate" and "learningRate" do.
 */
export function nearest(found: string, choices: readonly string[]): string | undefined {
  if (found.length > LONGEST_NAME) return undefined;
  const typed = found.toLowerCase();
  let best: { choice: string; edits: number } | undefined;
  for (const choice of choices) {
    const name = choice.toLowerCase();
    const edits = distance(typed, name);
    const [short, long] = typed.length < name.length ? [typed, name] : [name, typed];
    const near =
      (edits < long.length && edits <= Math.max(2, long.length / 2)) || (short.length >= 3 && long.includes(short));
    if (near && (best === undefined || edits < best.edits)) best = { choice, edits };
  }
  return best?.choice;
}

/** The end of a message that offers the nearest choice, or no text if none is near. */
export function suggestion(found: string, choices: readonly string[]): string {
  const meant = nearest(found, choices);
  return meant ? `; did you mean "${meant}"?` : "";
}
