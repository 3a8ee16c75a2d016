// A first job for a log of users and the items that they took: two towers, which are a vector for each.

import { UsageError } from "../../files/index.js";
import { formatList, plural } from "../../util/index.js";
import { BEST_COMMENT, capacityFor, type Draft } from "./draft.js";
import { type Field, whyUnusable } from "./fields.js";
import { isItemName, isUserName } from "./text-patterns.js";

/** The columns of a log, if their names show them and there is nothing else to predict. */
export function findLog(fields: readonly Field[]): { user: Field; item: Field } | undefined {
  const [user, item] = [isUserName, isItemName].map((isName) => fields.find(({ name }) => isName(name)));
  const others = fields.filter((field) => field !== user && field !== item);
  return user && item && others.every(({ kind }) => ["date", "id", "constant"].includes(kind))
    ? { user, item }
    : undefined;
}

/** The file's own order may be the newest first, so a log whose times cannot be used is refused. */
function timeOf(file: string, fields: readonly Field[]): Field | undefined {
  const dates = fields.filter(({ kind }) => kind === "date");
  const time = dates.find((field) => field.profile.missing === 0 && !whyUnusable(field));
  if (time || dates.length === 0) return time;
  const [{ title, name, profile }] = dates;
  const skip = `--set 'data.skip=[${JSON.stringify({ [name]: "" })}]' leaves out those where it is empty`;
  const why = whyUnusable(dates[0]) ?? `is missing in ${plural(profile.missing, "row")}; ${skip}`;
  throw new UsageError(`${file}: each user's last item is held out by its time, but ${title} ${why}`);
}

export function draftRetrieval(file: string, fields: readonly Field[], user: Field, item: Field, rows: number): Draft {
  if (user === item) throw new UsageError(`${file}: ${user.title} cannot be both the user and the item`);
  const time = timeOf(
    file,
    fields.filter((field) => field !== user && field !== item),
  );
  const unread = fields.filter((field) => ![user, item, time].includes(field)).map(({ title }) => title);
  const tower = (input: string, { profile }: Field): object => ({
    type: "embedding",
    input,
    size: 64,
    capacity: capacityFor([profile.texts]),
  });
  const k = item.profile.texts.distinct >= 500 ? 50 : 10;
  const passes = rows > 1_000_000 ? 5 : 30;
  return {
    summary: `Each row is a user, ${user.title}, and an item that they took, ${item.title}. The model finds a user's next items`,
    validation: [
      "validation",
      { last: 1, per: user.column, by: time?.column },
      `Each user's last item${time ? "" : " in the file"} is held out, and sought among all the items that they have not had.`,
    ],
    warnings: {
      inputs: unread.length > 0 ? [`Left out ${formatList(unread, 5)}: every row counts as a like`] : [],
      label: [],
    },
    model: (isValidated) => ({
      inputs: [
        ["user", { type: "ids", column: user.column }],
        ["item", { type: "ids", column: item.column }],
      ],
      layers: [
        [
          "users",
          tower("user", user),
          "A learned vector for each user and each item, in tables with room for `capacity` of them.",
        ],
        ["query", { type: "dropout", rate: 0.3 }],
        ["items", tower("item", item)],
      ],
      rest: [
        ["parameters", { "*.weight": { initializer: { type: "normal", deviation: 0.05 } } }],
        ["cost", { type: "inBatchSoftmax", input: ["query", "items"], item: "item" }],
        ["evaluators", [{ type: "recallAtK", k }, "ndcgAtK"]],
        ["optimizer", { type: "adam", learningRate: 0.005 }],
        isValidated
          ? ["train", { passes, batchSize: 512, best: `recall@${k}`, patience: 5 }, BEST_COMMENT]
          : ["train", { passes, batchSize: 512 }],
      ],
    }),
  };
}
