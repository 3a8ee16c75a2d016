// A loaded model whose tables are on parameter servers, which it starts or is given.
import { readFileSync } from "node:fs";
import { beforeAll, expect, test, vi } from "vitest";
import { loadModel, type LoadOptions, type Prediction, UsageError } from "../../../dist/api/index.js";
import { fetchStatus } from "../../../dist/pserver/index.js";
import { parseAddress } from "../../../dist/rpc/index.js";
import { Workspace } from "../../support/cli.js";
import { credentialFiles, credentials, SECURE, token } from "../../support/credentials.js";
import { describeOn } from "../../support/devices.js";
import { trainHere } from "../../support/runs.js";
import { children, lettersFiles, load, people, peopleFiles } from "./support.js";

const work = new Workspace({ ...peopleFiles, ...lettersFiles, ...credentialFiles });
const rows = [...people, { ...people[1], city: "Quito" }];
const expected: Record<string, Prediction[]> = {};
const PATIENT = { timeout: 20_000 };

beforeAll(async () => {
  await Promise.all(
    ["old", "new"].map(async (name, seed) => {
      await trainHere(work, name, { job: "people.json", set: [`train.seed=${seed}`] });
      const model = await loadModel(work.path(name));
      expected[name] = await model.predictMany(rows).finally(() => model.dispose());
    }),
  );
  expect(expected.old.at(-1)!.unknown).toEqual(["keys"]);
  expect(expected.old).not.toEqual(expected.new);
});

const childrenOf = (pid: number) =>
  readFileSync(`/proc/${pid}/task/${pid}/children`, "utf8").split(" ").filter(Boolean).map(Number);

/** An orphan that has ended stays a zombie where nothing reaps it. */
function isRunning(pid: number): boolean {
  try {
    return !readFileSync(`/proc/${pid}/stat`, "utf8").includes(") Z ");
  } catch {
    return false;
  }
}

test.runIf(process.platform === "linux")(
  "servers that a model starts are replaced if one dies, and end with it",
  async () => {
    const model = await load(work.path("old"), { pservers: 2, cacheRows: 0 });
    expect(await model.predictMany(rows)).toEqual(expected.old);
    const first = childrenOf(children.at(-1)!.pid!);
    expect(first).toHaveLength(2);

    process.kill(first[1], "SIGKILL");
    const during = await model.predictMany(rows).catch(({ message }) => message);
    expect(during).toBeOneOf([expected.old, expect.stringMatching(/^pserver 1 at .* was lost/)]);
    await vi.waitFor(() => expect(first.filter(isRunning)).toEqual([]), PATIENT);
    expect(await model.predictMany(rows)).toEqual(expected.old);

    const second = childrenOf(children.at(-1)!.pid!);
    expect(second).toHaveLength(2);
    children.at(-1)!.kill("SIGKILL");
    await vi.waitFor(() => expect(second.filter(isRunning)).toEqual([]), PATIENT);
  },
);

test("servers that are given, with TLS and a token, last through a swap, and may be started again", async () => {
  const start = (address = "127.0.0.1:0") => work.scull(`pserver --listen ${address} ${SECURE} --json`);
  const servers = [start(), start()];
  const pservers: string[] = await Promise.all(servers.map(async (one) => (await one.event("listening")).address));
  const options = { pservers, tls: { ca: credentials.tls.cert, name: "scull" }, token };
  const held = async () => (await fetchStatus({ ...parseAddress(pservers[0])!, credentials })).bytesHeld;
  const [model] = await Promise.all([
    load(work.path("old"), options),
    expect(loadModel(work.path("old"), { ...options, token: `${token}x` })).rejects.toThrow("the token is wrong"),
  ]);
  const oneModel = await held();
  expect(oneModel).toBeGreaterThan(0);

  let isSwapping = true;
  const swap = model.swap(work.path("new")).finally(() => (isSwapping = false));
  while (isSwapping) expect(await model.predictMany(rows)).toBeOneOf([expected.old, expected.new]);
  await swap;
  expect(await model.predictMany(rows)).toEqual(expected.new);
  await vi.waitFor(async () => expect(await held()).toBe(oneModel), PATIENT);

  servers[1].kill();
  await vi.waitFor(async () => expect(await held()).toBe(0), PATIENT);
  await expect(model.predict(rows[0])).rejects.toThrow(`pserver 1 at ${pservers[1]} is unreachable`);
  await start(pservers[1]).event("listening");
  expect(await model.predictMany(rows)).toEqual(expected.new);
  await model.dispose();
  await vi.waitFor(async () => expect(await held()).toBe(0), PATIENT);
});

describeOn("webgpu", "a model with servers", () =>
  test("predicts as it does with local tables", async () => {
    const models = [undefined, 1].map((pservers) => load(work.path("old"), { device: "webgpu", pservers }));
    const [local, remote] = await Promise.all(models.map(async (model) => (await model).predictMany(rows)));
    expect(remote).toEqual(local);
  }),
);

test("options that do not fit are refused", async () => {
  await trainHere(work, "dense", { job: "letters.json" });
  const cases: [string, LoadOptions, string][] = [
    ["old", { cacheRows: 8 }, "cacheRows needs pservers"],
    ["old", { pservers: 1, token }, "token is for pservers that are given by address"],
    ["old", { pservers: ["7164"] }, 'pservers: expected HOST:PORT, found "7164"'],
    ["dense", { pservers: 1 }, "the model has no tables for servers"],
  ];
  await Promise.all(
    cases.map(async ([dir, options, cause]) => {
      const error = await loadModel(work.path(dir), options).catch((refusal) => refusal);
      expect([error instanceof UsageError, error.message]).toEqual([true, expect.stringContaining(cause)]);
    }),
  );
});
