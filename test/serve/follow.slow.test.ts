// `scull serve --follow`, beside a run that publishes.
import { renameSync } from "node:fs";
import { expect, test } from "vitest";
import { attentionFiles } from "../api/serving/support.js";
import { startServers } from "../pserver/support.js";
import { Workspace } from "../support/cli.js";
import { trainHere } from "../support/runs.js";
import { deliver, followUntil, JOB, logOf, publishedIn } from "../trainer/stream/support.js";
import { askTogether, predicted, startServer } from "./support.js";

const [user, item] = logOf(1).split("\n")[300].split(",");
const row = { user, item };
const work = new Workspace({
  ...attentionFiles,
  "job.yaml": JOB,
  "logs/0.csv": logOf(0),
  "row.jsonl": JSON.stringify(row),
});

test("the answers and the version follow the run, and then another model in its folder", async () => {
  await followUntil(work, "run", 1);
  const server = await startServer(work, "run --follow");
  const [, before] = await server.ask("/predict", row);

  deliver(work, "logs/1.csv", logOf(1));
  await followUntil(work, "run", 2, { reuse: "resume" });
  const { step } = await publishedIn(work.path("run"));
  await server.command.event("updated", (event) => event.step === step);
  const [expected] = await predicted(work, "run row.jsonl");
  expect(expected).not.toEqual(before);
  expect(await server.ask("/predict", row)).toEqual([200, expected]);
  expect((await server.ask("/v2/models/run"))[1].versions).toEqual([String(step)]);
  expect(await server.metric("step")).toBe(step);

  // This one samples, so its requests must no longer share a batch.
  await trainHere(work, "other", { job: "attention.json" });
  renameSync(work.path("other/model.safetensors"), work.path("run/model.safetensors"));
  await server.command.event("updated", (event) => event.step === undefined);
  const review = { text: "good film" };
  const alone = await server.ask("/predict", review);
  expect(alone[0]).toBe(200);
  expect(await askTogether(server, "/predict", Array(8).fill(review))).toEqual(Array(8).fill(alone));
});

test("with its tables on a running server, it gives the same answers", async () => {
  work.write("token", "a-secret-that-is-long-enough");
  const { connect } = await startServers(work, 1, "--token-file token");
  await followUntil(work, "remote", 1);
  const server = await startServer(work, `remote --connect ${connect} --connect-token-file token --cache-rows 0`);
  expect(await server.ask("/predict", [row])).toEqual([200, await predicted(work, "remote row.jsonl")]);
});
