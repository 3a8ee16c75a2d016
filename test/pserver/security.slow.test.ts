// Training over TLS with a token, in processes that are started one by one.
import { readdirSync, readFileSync, statSync } from "node:fs";
import { beforeAll, expect, test, vi } from "vitest";
import { type Command, Workspace } from "../support/cli.js";
import { credentialFiles, job, SECURE, secureBut, token } from "../support/credentials.js";
import { areIdentical, ENDLESS, heartFiles, trainHere } from "../support/runs.js";
import { freeAddresses, startServers } from "./support.js";

const work = new Workspace({ ...heartFiles, ...credentialFiles });

/** Large enough for an all-reduce to use its threads. */
const SET = ["layers.hidden.size=12000", "train.passes=1", "cluster.wireThreads=1"];
const WINDOWS = "--tls-cert windows.crt --tls-key windows.key --tls-name scull --token-file windows-token";

const trainer = (rank: number, flags: string): Command =>
  work.scull(`train job.yaml --json --trainers 2 --rank ${rank} --set ${SET.join(" --set ")} ${flags}`);

async function expectSameAndSecret(commands: Command[], out: string): Promise<void> {
  const outcomes = await Promise.all(commands.map((command) => command.succeeds()));
  expect(await areIdentical(work.path(out), work.path("plain"))).toBe(true);
  const paths = readdirSync(work.path(out), { recursive: true, encoding: "utf8" }).map((name) => work.path(out, name));
  const saved = paths.filter((path) => statSync(path).isFile()).map((path) => readFileSync(path, "latin1"));
  for (const text of [...saved, ...outcomes.map(({ stdout, stderr }) => stdout + stderr)])
    for (const secret of [token, job.key.split(/\r?\n/)[1]]) expect(text.includes(secret)).toBe(false);
  expect(outcomes.map(({ stderr }) => stderr).join("")).toBe("");
}

async function expectStrangersRefused(place: string, peer: string): Promise<void> {
  const strangers = [
    [secureBut("--token-file", "wrong-token"), "the token is wrong"],
    ["--tls-cert job.crt --tls-key job.key --tls-name scull", "it needs a token, and the call has none"],
    ["--token-file token", "it needs TLS, and the call came without"],
    [`${SECURE} --tls-ca other.crt`, "its certificate is not trusted (self-signed certificate"],
    [secureBut("--tls-name", "elsewhere"), "its certificate is for another name"],
  ];
  const errors = await Promise.all(strangers.map(([flags]) => trainer(1, `${place} ${flags}`).fails(2)));
  for (const [i, [, cause]] of strangers.entries()) {
    expect(errors[i]).toContain(`cannot authenticate with ${peer}: ${cause}`);
    expect(errors[i]).not.toContain(token);
  }
}

beforeAll(() => trainHere(work, "plain", { set: [...SET, "cluster.slices=2"] }));

test("sync has the same bits over TLS, and strangers do it no harm", async () => {
  const { servers, connect: address } = await startServers(work, 1, WINDOWS);
  const chief = trainer(0, `--connect ${address} --out sync ${SECURE}`);
  await expectStrangersRefused(`--connect ${address}`, `pserver 0 at ${address}`);
  vi.stubEnv("SCULL_TOKEN", `${token}\n`);
  const second = trainer(1, `--connect ${address} --tls-ca windows.crt --tls-name scull`);
  vi.unstubAllEnvs();
  await expectSameAndSecret([...servers, chief, second], "sync");
});

test("allReduce has the same bits over TLS, and strangers do it no harm", async () => {
  const addresses = await freeAddresses(1);
  const place = `--set cluster.mode=allReduce --rendezvous ${addresses[0]}`;
  const chief = trainer(0, `${place} --out all-reduce ${SECURE}`);
  await expectStrangersRefused(place, `the rendezvous at ${addresses[0]}`);
  await expectSameAndSecret([chief, trainer(1, `${place} ${WINDOWS}`)], "all-reduce");
});

test("a trainer with TLS is told that its server has none", async () => {
  const { connect: address } = await startServers(work, 1);
  expect(await trainer(0, `--connect ${address} ${SECURE}`).fails(2)).toContain(`${address}: it does not use TLS`);
});

// 192.0.2.1 is kept for documentation, so no machine could bind it even if a guard failed. The trainers name no real
// job, so they could call nobody.
const [near, far] = ["127.0.0.1", "192.0.2.1"].map((host) => `pserver --listen ${host}:0`);
const byHand = "train absent.yaml --rank 1";
work.write("short-token", "fifteen-letters\n");
work.write("two-lines", `${token}\n${token}\n`);
work.write("huge", "x".repeat(2 ** 20 + 1));

test.concurrent.each([
  [`${near} ${secureBut("--tls-key", "other.key")}`, "--tls-key other.key is not the key of --tls-cert job.crt"],
  [`${near} ${secureBut("--tls-key", "job.crt")}`, "--tls-key job.crt: expected a private key in PEM form"],
  [`${near} ${secureBut("--tls-cert", "token")}`, "--tls-cert token: expected a certificate in PEM form"],
  [`${near} ${SECURE} --tls-ca job.key`, "--tls-ca job.key: expected certificates in PEM form"],
  [`${near} ${secureBut("--tls-cert", "absent")}`, "--tls-cert absent: no such file or directory"],
  [`${near} --tls-cert job.crt`, "TLS needs both --tls-cert job.crt and --tls-key"],
  [`${near} --tls-key job.key`, "--tls-key job.key needs --tls-cert"],
  [`${near} --token-file short-token`, "--token-file short-token: expected a token of 16 to 4096 characters, found 15"],
  [`${near} --token-file two-lines`, "on one line with no spaces"],
  [`${near} --token-file huge`, "--token-file huge: expected at most 1 MiB"],
  [`${far} --token-file token`, "the token would travel in clear"],
  [`${far} --tls-cert job.crt --tls-key job.key`, "or protect it with --token-file"],
  [`${byHand} --connect 192.0.2.1:1 --token-file token`, "the token would travel in clear"],
  [`${byHand} --rendezvous 192.0.2.1:1`, "192.0.2.1:1 is not a loopback address"],
  [`${byHand} --rendezvous 127.0.0.1:1 --tls-ca job.crt`, "this process listens, so TLS needs both"],
  ["train job.yaml --token-file token", "--token-file is for a trainer that is started by hand"],
])("scull %s", async (line, message) => {
  const error = await work.scull(line).fails(2);
  expect(error).toContain(message);
  expect(error).not.toContain(token);
});

test.concurrent.each([SECURE, "--token-file token --insecure", "--insecure"])("%s may leave loopback", async (flags) =>
  expect(await work.scull(`${byHand} --rendezvous 192.0.2.1:1 ${flags}`).fails(2)).toContain("absent.yaml"),
);

test.for(["sync", "allReduce"])("a trainer that dies under TLS is named, and replaced: %s", async (mode) => {
  const addresses = await freeAddresses(1);
  const servers = mode === "sync" ? [work.scull(`pserver --listen ${addresses[0]} ${SECURE}`)] : [];
  const flags = `--${mode === "sync" ? "connect" : "rendezvous"} ${addresses[0]} --set cluster.mode=${mode} ${ENDLESS}`;
  const [chief, victim] = [trainer(0, `${flags} ${SECURE} --out ${mode}-death`), trainer(1, `${flags} ${SECURE}`)];
  await chief.event("pass");
  victim.kill();
  expect((await chief.event("recovery")).cause).toContain("trainer 1 was lost");
  const [reached, successor] = [
    chief.events.findLast(({ event }) => event === "pass")!.pass,
    trainer(1, `${flags} ${SECURE}`),
  ];
  await successor.event("start");
  await chief.event("pass", ({ pass }) => pass > reached);
  for (const command of [chief, successor, ...servers]) command.kill();
});
