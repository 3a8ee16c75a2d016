// Chooses what a pretrained model is to learn from a table, and which columns it reads for that.

import type { Pretrained } from "../../../convert/index.js";
import { ColumnFinder, foldName, isImageName, type Table } from "../../../data/index.js";
import { UsageError } from "../../../files/index.js";
import { formatList, plural } from "../../../util/index.js";
import type { Field } from "../fields.js";
import { findNamedLabel, mayBeLabel } from "../label.js";

export const taskNames = ["classifier", "vectors", "completions"] as const;
export type TaskName = (typeof taskNames)[number];

const ROLES = ["label", "text", "pair", "completion", "image"] as const;
type Role = (typeof ROLES)[number];

/** What the user has said: the task, and the name or number of a column for each role. */
export type TaskRequest = { readonly task?: TaskName } & { readonly [role in Role]?: string };

export type Task =
  /** `first` is a text or a photo's path. `guess` says how the label was chosen, unless the user named it. */
  | { type: "classifier"; first: Field; pair?: Field; label: Field; guess?: string }
  | { type: "vectors"; first: Field; pair: Field }
  | { type: "completions"; first?: Field; completion: Field };

const ROLES_OF: Record<TaskName, readonly Role[]> = {
  classifier: ["label", "text", "pair", "image"],
  vectors: ["text", "pair"],
  completions: ["text", "completion"],
};

/** The names that the first and the second of two texts often have, and those of a text that stands alone. */
const FIRST = /^(?:prompt|instruction|question|query|input|anchor|premise|(?:sentence|text|question)[ _]?[1a])$/;
const SECOND =
  /^(?:completion|response|answer|output|positive|passage|hypothesis|(?:sentence|text|question)[ _]?[2b])$/;
const ALONE = /^(?:text|sentence|content|message|review|document)$/;

const isNamed = (field: Field, ...patterns: RegExp[]): boolean =>
  patterns.some((pattern) => pattern.test(foldName(field.name)));

/** A column of short or repeated texts looks like one of categories or ids, so its name counts too. */
const isText = (field: Field): boolean =>
  ["text", "characters"].includes(field.kind) ||
  (isNamed(field, FIRST, SECOND, ALONE) && field.profile.nested === 0 && field.profile.nonNumeric.total > 0);

const isPhoto = ({ texts }: Field): boolean => texts.filter(isImageName).length > texts.length / 2;

const titlesOf = (fields: readonly Field[]): string =>
  formatList(
    fields.map(({ title }) => title),
    8,
  );

/** The columns that the user has given roles, and the others by what they may be. */
interface Columns {
  readonly given: { readonly [role in Role]?: Field };
  readonly texts: readonly Field[];
  readonly photos: readonly Field[];
  readonly labels: readonly Field[];
  readonly namedLabel?: Field;
  /** Such as a conversation's messages. */
  readonly nested?: Field;
  readonly refuse: (cause: string) => UsageError;
}

function columnsOf(table: Table, fields: readonly Field[], request: TaskRequest): Columns {
  const refuse = (cause: string): UsageError => new UsageError(`${table.source}: ${cause}`);
  const given: { [role in Role]?: Field } = {};
  for (const role of ROLES.filter((one) => request[one] !== undefined)) {
    const field = fields[new ColumnFinder(table).find(request[role]!)];
    const other = ROLES.find((one) => given[one] === field);
    if (other) throw refuse(`${field.title} cannot be both --${other} and --${role}`);
    given[role] = field;
  }
  const free = fields.filter((field) => !Object.values(given).includes(field));
  const labels = free.filter((field) => mayBeLabel(field) && !isText(field) && !isPhoto(field));
  const namedLabel = findNamedLabel(labels);
  const nested = free.find(({ profile }) => profile.nested > 0);
  return { given, nested, texts: free.filter(isText), photos: free.filter(isPhoto), labels, namedLabel, refuse };
}

export function chooseTask(pretrained: Pretrained, table: Table, fields: readonly Field[], request: TaskRequest): Task {
  const columns = columnsOf(table, fields, request);
  const type = request.task ?? guessTask(pretrained, columns);
  const { body, folder, family } = pretrained;
  const readsPhotos = body.input.name === "image";
  const stray = ROLES.find((role) => columns.given[role] && !ROLES_OF[type].includes(role));
  const foreign = (readsPhotos ? (["text", "pair", "completion"] as const) : (["image"] as const)).find(
    (role) => columns.given[role],
  );
  if (foreign || (readsPhotos && type !== "classifier"))
    throw new UsageError(
      `${folder}: a ${family} model reads ${readsPhotos ? "photos" : "text"}, so it is not for --${foreign ?? `task ${type}`}`,
    );
  if (stray) throw new UsageError(`--${stray} is not for ${type === "classifier" ? "a classifier" : type}`);

  if (type === "completions") {
    const [first, completion] = textsIn(columns, type);
    return completion ? { type, first, completion } : { type, completion: first! };
  }
  const [first, pair] = readsPhotos ? [photoIn(columns)] : textsIn(columns, type);
  if (!first) throw columns.refuse("expected a column of text beside --pair; name it with --text");
  if (type === "classifier") return { type, first, pair, ...labelIn(columns) };
  if (!pair)
    throw columns.refuse(`vectors are learned from pairs of texts; name the match for ${first.title} with --pair`);
  return { type, first, pair };
}

function guessTask({ body, head }: Pretrained, { given, texts, labels, namedLabel, refuse }: Columns): TaskName {
  if (given.label || body.input.name === "image") return "classifier";
  if (given.completion) return "completions";
  const count = texts.length + [given.text, given.pair].filter(Boolean).length;
  const label = namedLabel ?? labels.at(-1);
  const either = (other: string): UsageError =>
    refuse(`${label!.title} may be a label. For a classifier, give --label ${label!.title}; ${other}`);

  if (head.type === "nextToken" && !given.pair) {
    if (!label || (!namedLabel && texts.some((field) => isNamed(field, SECOND)))) return "completions";
    if (namedLabel && count < 2) return "classifier";
    throw either(
      `to learn to write it, --completion ${label.title}; and to learn to write the texts alone, --task completions`,
    );
  }
  if (count < 2 || (label && given.text && !given.pair)) return "classifier";
  if (!label) return "vectors";
  // A pair with a low score, or of the class "contradiction", must not be learned as a match.
  if (head.type === "vectors" && (head.normalize || !namedLabel))
    throw either("if each row's two texts belong together, --task vectors");
  return "classifier";
}

/** One text or two, in order. A second that the user has named may have no first. */
function textsIn({ given, texts, nested, refuse }: Columns, type: TaskName): (Field | undefined)[] {
  const role = type === "completions" ? "completion" : "pair";
  const second = given[role];
  if (given.text && second) return [given.text, second];
  // A text that is named alone is all that a classifier reads, but a prompt or a query still needs its partner.
  if (given.text && type === "classifier") return [given.text];
  const named = [given.text, second].filter(Boolean).length;
  if (named + texts.length === 0 && nested)
    throw refuse(
      `${nested.title} holds lists or objects, and no chat template is applied. Give each text a column of its own`,
    );
  if (named + texts.length === 0) throw refuse("no column looks like text; name one with --text");
  if (named + texts.length > 2)
    throw refuse(
      `${plural(texts.length, "column")} hold text: ${titlesOf(texts)}. A model reads one or two; name them with --text and --${role}`,
    );
  if (named > 0) return second ? [texts[0], second] : [given.text, texts[0]];
  const placeOf = (field: Field): number => Number(isNamed(field, SECOND)) - Number(isNamed(field, FIRST));
  return texts.toSorted((a, b) => placeOf(a) - placeOf(b));
}

function photoIn({ given, photos, refuse }: Columns): Field {
  // A folder of photos has each one's name in `file`, beside its path.
  const photo = given.image ?? (photos.length === 1 ? photos[0] : photos.find(({ name }) => name === "image"));
  if (photo) return photo;
  throw refuse(
    photos.length > 0
      ? `${titlesOf(photos)} all hold photos' paths; name one with --image`
      : "no column holds photos' paths; name one with --image, or give a folder that has a folder of photos for each class",
  );
}

function labelIn({ given, labels, namedLabel, refuse }: Columns): { label: Field; guess?: string } {
  if (given.label) return { label: given.label };
  if (namedLabel) return { label: namedLabel, guess: "by its name" };
  if (labels.length === 1) return { label: labels[0], guess: "as the only column of classes or numbers" };
  throw refuse(
    labels.length > 0
      ? `any of ${titlesOf(labels)} may be the label; name it with --label`
      : "no column holds classes or numbers to predict; name the label with --label",
  );
}
