// Each guide's own job and commands, on files that are laid out as it says.
import { execFileSync } from "node:child_process";
import { cpSync, mkdirSync, readFileSync, renameSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { gunzipSync, gzipSync } from "node:zlib";
import Papa from "papaparse";
import sharp from "sharp";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { range } from "../dist/compute/index.js";
import { CHECKPOINTS, notes } from "./tools/init/fine-tuning.js";
import { customers } from "./tools/init/support.js";
import { Command, cpuFlagsFor } from "./support/cli.js";
import { argumentsOf, blocksOf, commandsOf, read, root } from "./support/manual.js";
import { scratchFolder } from "./support/scratch.js";
import { ratings } from "./pserver/tables/support.js";

type Row = Record<string, string>;

const rowsOf = (text: string): Row[] => Papa.parse<Row>(text, { header: true, skipEmptyLines: true }).data;
const unzipped = (file: string): string => gunzipSync(readFileSync(join(root, "examples", file))).toString();
const shareOf = (rows: Row[], holds: (row: Row) => boolean): number => rows.filter(holds).length / rows.length;

/** Runs the commands of a page in order, beside its job. Returns a reader of their CSV files, and what each printed. */
async function follow(page: string, files: Record<string, string | Uint8Array>) {
  const [job] = blocksOf(page, "yaml");
  const folder = scratchFolder({ ...(job && { "job.yaml": job }), ...files });
  const printed: string[] = [];
  for (const args of commandsOf(page).map(argumentsOf)) {
    const device = ["import", "init", "compare", "export"].includes(args[0]) ? [] : cpuFlagsFor(args);
    const command = new Command(folder, [...args, ...device]);
    onTestFinished(() => command.kill());
    printed.push((await command.succeeds()).stdout);
  }
  return { folder, printed, written: (file: string): Row[] => rowsOf(readFileSync(join(folder, file), "utf8")) };
}

describe("guides", { timeout: 300_000 }, () => {
  test("README: goes from a CSV file to a served prediction", async () => {
    const [start] = read("README.md").split("\n## ");
    const { folder, written } = await follow(start, {
      "customers.csv": Papa.unparse(customers(1000, "first")),
      "new.csv": "joined,months,plan,bill\n2021-05-04,3,monthly,80\n2021-01-09,30,yearly,50\n",
      "serve.mjs": blocksOf(start, "js")[0],
    });
    expect(written("predictions.csv").map(({ prediction }) => prediction)).toEqual(["yes", "no"]);
    mkdirSync(join(folder, "node_modules"));
    symlinkSync(root, join(folder, "node_modules/scull"), "junction");
    const served = execFileSync(process.execPath, ["serve.mjs"], { cwd: folder, encoding: "utf8" });
    expect(served).toMatch(/^yes \[ 'no', 'yes' \]/);
  });

  test("csv: predicts churn, and compares two runs", async () => {
    const [first, later] = [customers(1000, "first"), customers(200, "later")];
    const { printed, written } = await follow(read("docs/guides/csv.md"), {
      "customers.csv": Papa.unparse(first),
      "later.csv": Papa.unparse(later),
      "new.csv": Papa.unparse(later, { columns: Object.keys(later[0]).slice(0, -1) }),
    });
    const churned = new Map(later.map(({ customerID, churn }) => [customerID, churn]));
    const isRight = ({ customerID, prediction }: Row) => churned.get(customerID) === prediction;
    expect(shareOf(written("predictions.csv"), isRight)).toBeGreaterThan(0.95);
    expect(printed.at(-1)).toContain("Test accuracy of the majority");
  });

  test("images: tells photos of zeros from photos of ones", async () => {
    const digits = Papa.parse<string[]>(unzipped("digits/optdigits.tes.gz")).data.filter((row) => +row[64] < 2);
    const files: Record<string, Uint8Array> = {};
    for (const [i, row] of digits.slice(0, 200).entries()) {
      const name = ["cat", "dog"][+row[64]];
      const path = i < 140 ? `photos/train/${name}/` : i < 160 ? `photos/test/${name}/` : `new-photos/${name}-`;
      const pixels = Uint8Array.from(row.slice(0, 64), (value) => 15 * +value);
      files[`${path}${i}.jpg`] = await sharp(pixels, { raw: { width: 8, height: 8, channels: 1 } })
        .jpeg()
        .toBuffer();
    }
    const { written } = await follow(read("docs/guides/images.md"), files);
    expect(shareOf(written("labels.csv"), ({ file, prediction }) => file.startsWith(prediction))).toBeGreaterThan(0.9);
    expect(Object.keys(written("features.csv")[0])).toHaveLength(1 + 64);
  });

  test("text: routes questions to a bank", async () => {
    const teams: Row = { card_arrival: "cards", pending_transfer: "transfers", top_up_failed: "top-ups" };
    const [train, held] = ["train", "test"].map((part) =>
      rowsOf(unzipped(`intents/${part}.csv.gz`))
        .filter(({ category }) => category in teams)
        .map(({ text, category }, id) => ({ id, message: text, team: teams[category] })),
    );
    const { written } = await follow(read("docs/guides/text.md"), {
      "tickets.csv": Papa.unparse(train),
      "tickets-test.csv": Papa.unparse(held),
      "new.csv": Papa.unparse(held, { columns: ["id", "message"] }),
    });
    expect(shareOf(written("teams.csv"), ({ id, prediction }) => held[+id].team === prediction)).toBeGreaterThan(0.9);
    expect(written("vectors.csv")).toHaveLength(held.length);
  });

  test("pretrained: fine-tunes a downloaded folder, and serves it", async () => {
    const page = read("docs/guides/pretrained.md");
    const rows = notes(200).map(({ id, note, state }) => ({ id, message: note, team: state }));
    const folder = scratchFolder({
      "tickets.csv": Papa.unparse(rows.slice(0, 160)),
      "tickets-test.csv": Papa.unparse(rows.slice(160)),
      "new.csv": Papa.unparse(rows.slice(160), { columns: ["id", "message"] }),
    });
    cpSync(join(CHECKPOINTS, "sentence-bert"), join(folder, "minilm"), { recursive: true });
    const start = (line: string, ...more: string[]): Command => {
      const args = argumentsOf(line.replace(":8080", ":0"));
      const command = new Command(folder, [...args, ...(args[0] === "init" ? [] : cpuFlagsFor(args)), ...more]);
      onTestFinished(() => command.kill());
      return command;
    };
    const [init, train, predict, serve] = commandsOf(page);
    await start(init).succeeds();
    // These weights are random, so they need the rate of a model that starts from nothing.
    expect((await start(train, "--set=optimizer.learningRate=0.02").succeeds()).stdout).toMatch(/test: .*accuracy/);
    rmSync(join(folder, "minilm"), { recursive: true });
    await start(predict).succeeds();
    const predicted = rowsOf(readFileSync(join(folder, "teams.csv"), "utf8"));
    expect(shareOf(predicted, ({ id, prediction }) => rows[+id].team === prediction)).toBeGreaterThan(0.9);

    const { address } = await start(serve, "--json").event("listening");
    const [, path, example] = /curl http:\/\/[^/]+(\S+) -d '(.*)'/.exec(page)!;
    const body = example.replace(JSON.parse(example).message, rows[160].message);
    const answer = await (await fetch(`http://${address}${path}`, { method: "POST", body })).json();
    expect(answer).toMatchObject({ label: rows[160].team, output: { length: 3 } });
  });

  test("recommendation: learns made-up tastes, and goes on with the next day", async () => {
    const [monday, tuesday, wednesday] = ["monday", "tuesday", "wednesday"].map((day) =>
      rowsOf(ratings(5000, day)).map((row) => ({
        user: `u-${row.userId}`,
        item: row.movieId,
        clicked: +(+row.rating > 3),
      })),
    );
    const { written } = await follow(read("docs/guides/recommendation.md"), {
      "monday.csv": Papa.unparse(monday),
      "tuesday.csv": Papa.unparse(tuesday),
      "wednesday.csv": Papa.unparse(wednesday),
      "candidates.csv": Papa.unparse(tuesday, { columns: ["user", "item"] }),
      "clicks.csv": Papa.unparse(
        monday.filter(({ clicked }) => clicked),
        { columns: ["user", "item"] },
      ),
      "users.csv": `user\n${monday[0].user}\n${monday[1].user}\n`,
    });
    const isRight = written("scores.csv").map((row, i) => +(+Object.values(row).at(-1)! > 0.5) === tuesday[i].clicked);
    // Biases alone get three in four.
    expect(isRight.filter(Boolean).length / tuesday.length).toBeGreaterThan(0.9);
    const lists = written("lists.csv");
    expect(lists.map(({ rank }) => rank).join("")).toBe("1234512345");
    const isOffered = ({ user, item }) => lists.some((row) => row.user === user && row.id === String(item));
    expect(monday.filter(({ clicked }) => clicked).filter(isOffered)).toEqual([]);
  });

  test("online: the served answer follows a folder of hourly logs", async () => {
    const page = read("docs/guides/online.md");
    const [header] = blocksOf(page, "csv")[0].split("\n");
    const [, path, body] = /curl http:\/\/[^/]+(\S+) -d '(.*)'/.exec(page)!;
    const { user, item } = JSON.parse(body);
    const logOf = (clicked: number) =>
      `${header}\n${`${user},${item},${clicked}\nother,${item},${1 - clicked}\n`.repeat(4000)}`;
    const folder = scratchFolder({ "job.yaml": blocksOf(page, "yaml")[0], "logs/12.csv": logOf(0) });
    const start = (line: string): Command => {
      const args = argumentsOf(line.replace(":8080", ":0"));
      const command = new Command(folder, [...args, ...cpuFlagsFor(args), "--json"]);
      onTestFinished(() => command.kill());
      return command;
    };
    const [train, serve] = commandsOf(page);
    await start(train).event("published");
    const { address } = await start(serve).event("listening");
    const answers = (label: string) =>
      vi.waitFor(
        async () =>
          expect(await (await fetch(`http://${address}${path}`, { method: "POST", body })).json()).toMatchObject({
            label,
          }),
        { timeout: 60_000, interval: 200 },
      );
    await answers("0");
    writeFileSync(join(folder, "logs/13.csv.tmp"), logOf(1));
    renameSync(join(folder, "logs/13.csv.tmp"), join(folder, "logs/13.csv"));
    await answers("1");
  });

  test("clusters: times, trains and resumes the digits", async () => {
    const digits = unzipped("digits/optdigits.tra.gz").split("\n");
    const [train, held] = [digits.slice(0, 128), digits.slice(128, 256)];
    const { printed, written } = await follow(read("docs/clusters.md").split("## Modes")[0], {
      "job.yaml": read("examples/digits/job.yaml"),
      "optdigits.tra.gz": gzipSync(train.join("\n")),
      "optdigits.tes.gz": gzipSync(held.join("\n")),
      "new.csv": held.join("\n"),
    });
    expect(printed.at(-2)!.match(/(?<=^pass )\d+/gm)).toEqual(range(10).map((i) => `${31 + i}`));
    const isRight = written("predictions.csv").map(({ prediction }, i) => held[i].trim().endsWith(`,${prediction}`));
    expect(isRight.filter(Boolean).length / held.length).toBeGreaterThan(0.8);
  });

  test("paddle: predicts with the book's linear regression", async () => {
    const { printed } = await follow(read("docs/guides/paddle.md"), {
      "fit_a_line.tar": readFileSync(join(root, "test/fixtures/paddle/fit_a_line.tar")),
      "housing.csv": `${"0,".repeat(13)}22\n`,
    });
    // A row of zeros gets the archive's bias.
    expect(+rowsOf(printed[1])[0].prediction).toBeCloseTo(22.632673, 5);
  });
});
