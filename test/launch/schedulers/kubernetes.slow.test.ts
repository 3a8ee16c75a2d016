// `scull launch kubernetes` against a real API server. No pod runs: scripts/train-in-pods.sh does that.
import { X509Certificate } from "node:crypto";
import { expect, test } from "vitest";
import { Workspace } from "../../support/cli.js";
import { describeWithKubernetes } from "../../support/programs.js";
import { heartFiles } from "../../support/runs.js";
import { Engine } from "./engine.js";
import { MORE_AWKWARD } from "./support.js";

describeWithKubernetes("a Kubernetes API server", () => {
  const api = new Engine("kubernetes-api");
  const jobText = `${heartFiles["job.yaml"]}# $(HOME) no é 😀\r\n`;
  const workspace = new Workspace({ "job.yaml": jobText });

  const launch = (name: string, line: string, ...more: string[]) => {
    const words = `job.yaml --name ${name} --namespace training --image scull:test ${line}`.split(" ");
    return api.launch(workspace.path(), "kubernetes", ...words, ...more);
  };
  const kubectl = (...args: string[]) => api.run(workspace.path(), "kubectl", "--namespace=training", ...args);
  async function objectsOf(name: string): Promise<Record<string, any>> {
    const selector = `--selector=app.kubernetes.io/instance=${name}`;
    const { items } = JSON.parse(
      (await kubectl("get", "job,service,secret,configmap,pvc", selector, "-o=json")).stdout,
    );
    return Object.fromEntries(items.map((item: any) => [`${item.kind} ${item.metadata.name}`, item]));
  }

  test.for([
    ["alone", "--data /data"],
    ["reduced", "--data-claim data --trainers 4 --set cluster.mode=allReduce --claim runs --gpus 1 --memory 1.5Gi"],
    ["n".repeat(48), "--data-claim data --trainers 4 --pservers 11 --cpus 2 --pserver-memory 1Gi --pull-secret pull"],
  ])("accepts %s %s, with no warning under the restricted standard", async ([name, line]) => {
    const written = await launch(name, `${line} --write ${name}.yaml`);
    expect(written.status, written.stderr).toBe(0);
    const { status, stderr } = await kubectl("create", "--validate=strict", "--filename", `${name}.yaml`);
    expect([status, stderr]).toEqual([0, ""]);
  });

  test("holds what was launched, with text as it was", async () => {
    const { status, stdout, stderr } = await launch("no", "--data-claim on --trainers 2", `--out=${MORE_AWKWARD}`);
    expect(status, stderr).toBe(0);
    const objects = await objectsOf("no");
    expect(Object.keys(objects).sort().join()).toBe(
      "ConfigMap no,Job no-pserver,Job no-trainer,PersistentVolumeClaim no,Secret no,Service no",
    );
    expect(objects["ConfigMap no"].data).toEqual({ "job.yaml": jobText });
    expect(new X509Certificate(Buffer.from(objects["Secret no"].data["tls.crt"], "base64")).checkHost("scull")).toBe(
      "scull",
    );
    const [{ args }] = objects["Job no-trainer"].spec.template.spec.containers;
    expect(args).toContain(`--out=/runs/${MORE_AWKWARD.replaceAll("$", () => "$$")}`);

    await api.ask("bash", "-c", /To end it: (.*)/.exec(stdout)![1]);
    expect(Object.keys(await objectsOf("no"))).toEqual(["PersistentVolumeClaim no"]);
  });

  test("accepts what serves a run, and gives its token to the printed command", async () => {
    const line =
      "--serve clicks --claim runs --name ranker --namespace training --image scull:test --replicas 2 --cpus 2";
    const { status, stdout, stderr } = await api.launch(
      workspace.path(),
      "kubernetes",
      ...line.split(" "),
      "--write=ranker.yaml",
    );
    expect(status, stderr).toBe(0);
    expect(await kubectl("create", "--validate=strict", "--filename=ranker.yaml")).toMatchObject({
      status: 0,
      stderr: "",
    });
    const shown = await api.run(workspace.path(), "bash", "-c", /To read its token: (.*)/.exec(stderr)![1]);
    expect(shown.stdout).toMatch(/^[\da-f]{64}$/);
    expect(stdout + stderr).not.toContain(shown.stdout);
  });

  test("gets nothing of a launch whose name is partly taken", async () => {
    await kubectl("create", "secret", "generic", "taken");
    const { status, stderr } = await launch("taken", "--data /data --trainers 2");
    expect([status, stderr]).toEqual([1, expect.stringContaining('secrets "taken" already exists')]);
    expect(await objectsOf("taken")).toEqual({});
  });
});
