// Reports of real runs, in a real browser.
import { readdirSync } from "node:fs";
import { mkdirSync, readFileSync } from "node:fs";
import { pathToFileURL } from "node:url";
import { type Browser, chromium, type Page } from "playwright-core";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { range } from "../../dist/compute/index.js";
import { readSnapshot } from "../../dist/report/snapshot.js";
import { Workspace } from "../support/cli.js";
import { describeWithChromium } from "../support/programs.js";
import { ENDLESS, heartFiles, trainHere } from "../support/runs.js";

const NASTY = ["</script><img src=x>", "<!--<script>", `"'><b>&amp;`];
const NAMES = [...NASTY, ...range(74).map((i) => `a_rather_long_class_name_${i}`)];

const work = new Workspace({
  ...heartFiles,
  "rows.jsonl": NAMES.map((label, x) => `${JSON.stringify({ x: x / 77, label })}\n`).join(""),
  "classes.yaml": `data: { format: jsonl, train: rows.jsonl, test: rows.jsonl }
inputs: { x: { type: dense }, label: { type: class } }
layers: { out: { type: fc, size: 77 } }
cost: { type: crossEntropy, label: label }
evaluators: [{ type: accuracy, name: "<i>hits" }]
optimizer: { type: sgd, learningRate: 0.1 }
`,
});

const snapshotOf = async (run: string) => (await readSnapshot(work.path(run, "report.html")))!;
const stepsOf = async (run: string) => (await snapshotOf(run)).curves["train/cost"].map(([step]) => step);

describeWithChromium("a report", () => {
  let browser: Browser;
  beforeAll(async () => void (browser = await chromium.launch({ executablePath: process.env.SCULL_TEST_CHROMIUM })));
  afterAll(() => browser.close());

  /** The test fails if the page asks for anything else, or has a fault. */
  async function open(run: string): Promise<Page> {
    const [page, url, faults] = [
      await browser.newPage(),
      pathToFileURL(work.path(run, "report.html")).href,
      [] as string[],
    ];
    page.on("request", (request) => request.url() === url || faults.push(request.url()));
    page.on("console", (message) => faults.push(message.text()));
    page.on("pageerror", ({ message }) => faults.push(message));
    onTestFinished(async () => (await page.close(), expect(faults).toEqual([])));
    await page.goto(url);
    return page;
  }
  const texts = (page: Page, selector: string) => page.locator(selector).allTextContents();

  test("shows the run's own scores, curves and model, in light and in dark", async () => {
    const { test: scores } = (await trainHere(work, "heart", { set: ["data.validation=0.2"] })).at(-1)!;
    const page = await open("heart");
    expect(await texts(page, ".state")).toEqual(["finished"]);
    expect(await texts(page, "h2")).toEqual([
      "Cost",
      "Validation accuracy",
      "Validation auc",
      "Learning rate",
      "Rows a second",
      "ROC curve",
      "Confusion matrix",
      "Model",
      "Where a step's time went",
    ]);
    const lengths = await page
      .locator(".curves polyline")
      .evaluateAll((lines: SVGPolylineElement[]) => lines.map(({ points }) => points.length));
    expect(lengths).toEqual([5, 5, 5, 5, 5, 5]);
    expect(await texts(page, ".roc header p")).toEqual([`test data; area ${Number(scores.auc.toPrecision(4))}`]);
    const right = (await texts(page, ".right + .count")).map(Number);
    expect((right[0] + right[1]) / 270).toBeCloseTo(scores.accuracy, 9);
    expect(await texts(page, ".node .name")).toEqual(["features", "hidden", "drop", "out", "label", "logistic"]);
    expect(await texts(page, ".node .shape")).toEqual(["13", "200", "200", "1", "1", ""]);
    expect(await texts(page, ".time .key")).toEqual(["device", "host", "checkpoint", "test"]);
    expect(await page.locator("script:not([type])").count()).toBe(0);

    const red = () => page.evaluate(() => Number(/\d+/.exec(getComputedStyle(document.body).backgroundColor)));
    expect(await red()).toBeGreaterThan(200);
    await page.emulateMedia({ colorScheme: "dark" });
    expect(await red()).toBeLessThan(50);
    await page.setViewportSize({ width: 400, height: 800 });
    expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBeLessThanOrEqual(400);
  });

  test("leads with a validation score if there is no test data", async () => {
    work.write("held.yaml", heartFiles["job.yaml"].replace("test: heart_scale", "validation: 0.2"));
    await trainHere(work, "held", { job: "held.yaml" });
    const names = await texts(await open("held"), "dt");
    expect(names.slice(0, 4)).toEqual(["validation accuracy", "validation auc", "validation cost", "train cost"]);
  });

  test("names 77 classes legibly, and as text whatever they hold", async () => {
    await trainHere(work, "a&amp;b", { job: "classes.yaml" });
    const page = await open("a&amp;b");
    const labels = await page.locator(".label.end").evaluateAll((all) =>
      all.map((label) => ({
        name: label.firstChild!.textContent,
        ...(label.getBoundingClientRect().toJSON() as Record<"x" | "y", number>),
      })),
    );
    expect(labels.map(({ name }) => name)).toEqual(NAMES.toSorted());
    expect(Math.min(...labels.slice(1).map(({ y }, i) => y - labels[i].y))).toBeGreaterThanOrEqual(10);
    expect(Math.min(...labels.map(({ x }) => x))).toBeGreaterThan(0);
    expect([await texts(page, "h1"), (await texts(page, "dt"))[0]]).toEqual([["a&amp;b"], "test <i>hits"]);
    expect(await page.locator("img, b, i, script").count()).toBe(1);
    expect((await snapshotOf("a&amp;b")).heads![0].classification.names).toEqual(NAMES.toSorted());
  });

  test("follows a cluster by itself, through a recovery, until it fails", async () => {
    const command = work.scull(`train job.yaml --out live --json --pservers 1 --set cluster.restarts=1 ${ENDLESS}`);
    const first = await command.event("start");
    await expect.poll(() => snapshotOf("live"), { timeout: 30_000 }).toBeDefined();
    const page = await open("live");
    await page.locator(".time .key.wire").waitFor();
    expect([await snapshotOf("live").then(({ state }) => state), await page.locator("#silence").isVisible()]).toEqual([
      "training",
      false,
    ]);

    await command.event("checkpoint", ({ step }) => step > 0);
    process.kill(first.processes[0].pid, "SIGKILL");
    const second = await command.event("start", (event) => event !== first);
    await expect.poll(async () => (await snapshotOf("live")).firstStep, { timeout: 30_000 }).toBe(second.step);
    process.kill(second.processes[0].pid, "SIGKILL");
    const message = await command.fails(1);
    await page.locator(".state.failed").waitFor();
    expect(message).toBe(`scull: ${await page.locator(".alert").textContent()}\n`);
    expect((await stepsOf("live"))[0]).toBe(10);
  }, 120_000);

  test("warns when its run has been silent for long", async () => {
    const stop = new AbortController();
    const running = trainHere(work, "silent", { set: ["train.passes=1000000"], signal: stop.signal });
    await expect.poll(() => snapshotOf("silent"), { timeout: 30_000 }).toBeDefined();
    const left = readFileSync(work.path("silent", "report.html"), "utf8");
    await (stop.abort(), running);
    work.write("silent/report.html", left);
    const page = await open("silent");
    await page.clock.setFixedTime(Date.now() + 600_000);
    await page.reload();
    await page.locator("#silence").waitFor();
    expect(await page.locator("#silence").textContent()).toContain("may have been killed");
  });
});

test("a run that is stopped before its first figure still has TensorBoard's file", async () => {
  await trainHere(work, "early", { signal: AbortSignal.abort() });
  expect(readdirSync(work.path("early"))).toContain("events.out.tfevents.000001.scull");
});

test("a stopped run's report goes on when it is resumed, even if the page is lost", async () => {
  const stop = new AbortController();
  await trainHere(work, "resumed", {
    signal: stop.signal,
    watch: ({ event, pass }) => event === "pass" && pass === 2 && stop.abort(),
  });
  const stopped = await snapshotOf("resumed");
  expect(stopped).toMatchObject({ state: "stopped", step: 21 });
  await trainHere(work, "resumed", { reuse: "resume" });
  const resumed = await snapshotOf("resumed");
  expect([resumed.state, resumed.firstStep, await stepsOf("resumed")]).toEqual(["finished", 21, [10, 20, 30, 40, 50]]);
  expect(resumed.curves["train/rowsPerSecond"].slice(0, 2)).toEqual(stopped.curves["train/rowsPerSecond"]);

  work.write("resumed/report.html", "damaged");
  await trainHere(work, "resumed", { reuse: "resume", set: ["train.passes=6"] });
  expect(await stepsOf("resumed")).toEqual([10, 20, 30, 40, 50, 60]);
  await trainHere(work, "resumed", { reuse: "overwrite", set: ["train.passes=1"] });
  expect(await stepsOf("resumed")).toEqual([10]);
});

test.for(["coordinateDescent", "lbfgs"])("%s has an objective that falls, and no learning rate", async (type) => {
  await trainHere(work, type, { job: "linear.yaml", set: [`optimizer={type: ${type}}`, "train.passes=8"] });
  const { curves, phases } = await snapshotOf(type);
  const objectives = curves["train/objective"].map(([, value]) => value);
  expect(objectives.length).toBeGreaterThan(3);
  expect(objectives).toEqual(objectives.toSorted((a, b) => b - a));
  expect(curves).not.toHaveProperty(["train/learningRate"]);
  expect(phases.device).toBeGreaterThan(0);
});

test("a run that diverges says why", async () => {
  const set = ["optimizer.learningRate=1e38", "optimizer.weightDecay=1e38"];
  await expect(trainHere(work, "diverged", { job: "linear.yaml", set })).rejects.toThrow("not finite");
  expect(await snapshotOf("diverged")).toMatchObject({
    state: "failed",
    failure: expect.stringContaining("not finite"),
  });
});

test("a report that cannot be written costs a note, and not the run", async () => {
  mkdirSync(work.path("blocked", "report.html"), { recursive: true });
  const events = await trainHere(work, "blocked");
  expect(events.filter(({ message }) => message?.includes("report.html"))).toHaveLength(1);
  expect(events.map(({ event }) => event)).toContain("done");
});
