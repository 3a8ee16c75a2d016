// What `scull launch kubernetes --serve` writes, with no cluster.
import { X509Certificate } from "node:crypto";
import { expect, test } from "vitest";
import { parseAllDocuments } from "yaml";
import { credentialFiles, job, token } from "../../support/credentials.js";
import { faultOf } from "../../support/parser.js";
import { describeWith } from "../../support/programs.js";
import { scratchFolder } from "../../support/scratch.js";
import { hasProgram, launch } from "./support.js";

const SERVE = "kubernetes --serve clicks --claim runs --name ranker --image scull";

async function dryRun(flags: string, PATH?: string) {
  const { stdout, refusal } = await launch(scratchFolder(credentialFiles), `${SERVE} ${flags} --dry-run`, [], PATH);
  expect(refusal).toBeUndefined();
  const objects = parseAllDocuments(stdout, { version: "1.1" }).map((document) => document.toJS());
  return { stdout, ...Object.fromEntries(objects.map((object) => [object.kind, object])) };
}

test("the Deployment runs scull serve on the claim, with probes, credentials and time to drain", async () => {
  const flags = "--tls-cert job.crt --tls-key job.key --token-file token --replicas 3 --follow --candidates $(a).csv";
  const { stdout, Deployment, Service, Secret } = await dryRun(flags);
  const { metadata, spec: pod } = Deployment.spec.template;
  const [{ args, readinessProbe, ports }] = pod.containers;
  expect(await faultOf(`scull ${args.filter((word: string) => !word.includes("$")).join(" ")}`)).toBeUndefined();
  expect(args.slice(0, 2)).toEqual(["serve", "/runs/clicks"]);
  expect(args).toEqual(
    expect.arrayContaining(["--follow", "--candidates=/runs/$$(a).csv", "--token-file=/etc/scull/credentials/token"]),
  );
  const secondsOf = (flag: string) => Number(new RegExp(`--${flag}=(\\d+)`).exec(args.join())![1]);
  expect(pod.terminationGracePeriodSeconds).toBeGreaterThan(secondsOf("drain-delay") + secondsOf("timeout"));
  expect(readinessProbe.httpGet).toEqual({ path: "/v2/health/ready", port: ports[0].name, scheme: "HTTPS" });
  expect(pod.volumes).toContainEqual({ name: "runs", persistentVolumeClaim: { claimName: "runs", readOnly: true } });
  expect([Deployment.spec.replicas, Service.spec.selector]).toEqual([3, metadata.labels]);
  expect(Secret.data).toMatchObject({ token: "<redacted>", "tls.key": "<redacted>" });
  for (const secret of [token, btoa(token), btoa(job.key).slice(60, 100)]) expect(stdout).not.toContain(secret);
});

test("--insecure makes no Secret, and probes in plain HTTP", async () => {
  const { Deployment, Secret } = await dryRun("--insecure");
  const [{ args, livenessProbe }] = Deployment.spec.template.spec.containers;
  expect([Secret, args.at(-1), livenessProbe.httpGet.scheme]).toEqual([undefined, "--insecure", "HTTP"]);
});

describeWith("openssl", hasProgram("openssl", "version"))("a new certificate", () => {
  test("is for the Service's names", async () => {
    const { Secret } = await dryRun("--namespace shop", process.env.PATH);
    const certificate = new X509Certificate(Buffer.from(Secret.data["tls.crt"], "base64"));
    for (const host of ["ranker", "ranker.shop.svc"]) expect(certificate.checkHost(host)).toBe(host);
  });
});

test.for([
  ["kubernetes --image scull", "either a job or --serve"],
  [`${SERVE} job.yaml`, "either a job or --serve"],
  [`${SERVE} --trainers 2`, "--trainers is for training"],
  [`${SERVE} --tls-cert job.crt`, "--tls-cert and --tls-key"],
  [`${SERVE} --seen a.csv`, "--seen needs --candidates"],
  ["kubernetes --serve clicks --image scull", "--claim CLAIM"],
  ["kubernetes job.yaml --image scull --replicas 2", "--replicas needs --serve"],
])("launch %s is refused", async ([line, cause]) => {
  expect((await launch(scratchFolder(), `${line} --dry-run`)).refusal).toContain(cause);
});
