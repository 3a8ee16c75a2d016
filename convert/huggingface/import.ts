// Makes a run's folder of a Hugging Face checkpoint, or the job that has its model.

import { dirname, relative, resolve } from "node:path";
import { Document, visit } from "yaml";
import { encodingFromJob } from "../../data/index.js";
import { UsageError } from "../../files/index.js";
import { createDocument, jobSchema, loadJob, objectSource, resolveOverrides } from "../../job/index.js";
import { saveWeights } from "../import-weights.js";
import { type Imported, type ImportRequest, namesJobFile } from "../imported.js";
import { modelOf } from "./model.js";
import { type Pretrained, readPretrained } from "./pretrained.js";

/** A job's batch is also the largest that its model tests or predicts, and here each token has a logit for each id. */
const LANGUAGE_BATCH = 4;

export async function importHuggingFace(request: ImportRequest): Promise<Imported> {
  const { file: folder, out, overrides } = request;
  if (request.config !== undefined) throw new UsageError(`--config is for XGBoost's models, and ${folder} is a folder`);
  const pretrained = await readPretrained(folder);
  const { head, generation } = pretrained;
  const folderNotes = [...pretrained.notes, ...(head.type === "nextToken" ? generation!.notes : [])];
  const name = `the job for ${folder}`;
  if (namesJobFile(out)) {
    const source = objectSource(name, await jobOf(pretrained, relative(dirname(out), folder) || "."));
    createDocument(name, source, resolveOverrides(overrides), jobSchema);
    return { job: toYaml(source.value), notes: folderNotes };
  }
  const document = await loadJob(
    name,
    overrides,
    await jobOf(pretrained, resolve(folder), resolve(), bf16Parameters(pretrained)),
  );
  const { data, inputs } = document.value;
  const { notes } = await saveWeights(document, request, async () => ({
    encoding: await encodingFromJob({ data, inputs }),
    notes: [],
  }));
  return { notes: [...folderNotes, ...notes, describe(pretrained)] };
}

/** A model that only predicts keeps its large matrices in bf16, if they came so. */
function bf16Parameters({ isBf16, body, head }: Pretrained): object {
  const hasOwnTable = head.type === "nextToken" && !body.language!.isTied;
  const layers = ["body.layers", ...("words" in body.layers ? ["body.words"] : []), ...(hasOwnTable ? ["head"] : [])];
  return isBf16 ? Object.fromEntries(layers.map((layer) => [layer, { frozen: true, bits: 16 }])) : {};
}

/** `path` is the folder's, from `dir`, which by default is the job's own folder. */
async function jobOf(
  pretrained: Pretrained,
  path: string,
  dir?: string,
  otherParameters: object = {},
): Promise<object> {
  const { body, head, input } = pretrained;
  const { blocks, layers, init, ...model } = await modelOf(pretrained);
  const parameters = { ...model.parameters, ...otherParameters };
  const { labels, ...scoring } = objectiveOf(pretrained);
  return {
    data: { format: "csv", train: "train.csv", ...(dir && { dir }) },
    inputs: { [body.input.name]: "tokenizer" in input ? { ...input, tokenizer: path } : input, ...labels },
    blocks,
    layers,
    ...(Object.keys(parameters).length > 0 && { parameters }),
    ...scoring,
    optimizer: { type: "adamW", learningRate: 0.00002 },
    ...(head.type === "nextToken" && { train: { batchSize: LANGUAGE_BATCH } }),
    init: { ...init, from: path },
  };
}

/** A job needs a cost, and its prediction is that cost's. Vectors are therefore a regression, on the column `vector`. */
function objectiveOf({ head, body, generation }: Pretrained): { labels?: object; [key: string]: unknown } {
  switch (head.type) {
    case "classes": {
      const { classes, multiple } = head;
      const cost = { type: multiple ? "multiLabel" : "crossEntropy", label: "label" };
      const label = { type: "class", classes, ...(multiple && { multiple }) };
      return { labels: { label }, cost, evaluators: [multiple ? "f1" : "accuracy"] };
    }
    case "numbers":
      return {
        labels: { label: { type: "dense", shape: [head.size] } },
        cost: { type: "squaredError", label: "label" },
      };
    case "vectors": {
      const vector = { type: "dense", shape: [body.size * head.modes.length] };
      return { labels: { vector }, cost: { type: "squaredError", label: "vector" } };
    }
    case "nextToken":
      return {
        cost: { type: "crossEntropy", label: "text", skipFirst: true },
        evaluators: ["perplexity"],
        generate: generation!.options,
      };
  }
}

function describe({ body, head, folder }: Pretrained): string {
  const actions = {
    classes: "gives classes",
    numbers: "gives numbers",
    vectors: "gives a vector",
    nextToken: "continues it",
  };
  return `The model reads the column ${body.input.name}, and ${actions[head.type]}. To see its job: scull import ${folder} --out NAME.yaml`;
}

/** An input, a layer and an entry of the names each take one line. */
function toYaml(job: object): string {
  const document = new Document(job, { aliasDuplicateObjects: false });
  visit(document, {
    Seq: (_, list) => void (list.flow = true),
    Map: (_, map) => void (map.flow = map.has("type") || map.has("sameAs") || (map.has("from") && !map.has("names"))),
  });
  return document.toString({ lineWidth: 0 });
}
