// Writes a first job for a data file, as YAML with comments.

import { dirname, relative, sep } from "node:path";
import { Document, isCollection, type Pair, type Scalar, YAMLMap } from "yaml";
import { type Encoding, loadData, MAX_BAD_ROWS } from "../../data/index.js";
import { refuseUrl, UsageError } from "../../files/index.js";
import { type Constraint, evaluatorOf } from "../../gradientmachine/index.js";
import { buildJobNetwork, inputRoles, type Job, type JobDocument, loadJob, resolveOverrides } from "../../job/index.js";
import { type Draft, type JobEntry, type PathWriter, Section } from "./draft.js";
import { type FilePlan, type InitRequest, planJob } from "./plan.js";

interface JobTemplate {
  readonly text: string;
  /** Lines for the user: what was found, and what to beware of. The text has them too. */
  readonly notes: readonly string[];
  readonly warnings: readonly string[];
}

const WIDTH = 120;

/** The outcome of loading the data as training will. */
interface DryRun {
  readonly validation?: JobEntry;
  readonly badRows: readonly string[];
  readonly draft: Draft;
}

/** The job's paths start at the folder of `jobFile`, which the caller writes. */
export async function createJobTemplate(request: InitRequest, jobFile: string): Promise<JobTemplate> {
  for (const path of [request.file, jobFile]) refuseUrl(path);
  const plan = await planJob(request);
  const { overrides = [] } = request;
  function tryWith(validation?: JobEntry): Promise<DryRun> {
    const load = (draft: Draft): Promise<JobDocument<Job>> =>
      loadJob(
        jobFile,
        overrides,
        documentOf(plan, request, jobFile, { validation, badRows: [], draft }).toJS() as object,
      );
    return tryLoading(plan.draft, load).then((outcome) => ({ ...outcome, validation }));
  }
  // The rows that are held out may be the only ones with a rare class, or with a number in some column.
  const validation = isFollowed(request) ? undefined : plan.draft.validation;
  const dryRun = await tryWith(validation).catch((error: unknown) => {
    if (error instanceof UsageError && validation) return tryWith();
    throw error;
  });

  const document = documentOf(plan, request, jobFile, dryRun);
  for (const { path, value } of resolveOverrides(overrides)) {
    if (value !== null) document.setIn(path, document.createNode(value, { flow: true }));
    else if (document.hasIn(path)) document.deleteIn(path);
  }
  return {
    text: document.toString({ lineWidth: plan.draft.isUnwrapped ? 0 : WIDTH, flowCollectionPadding: true }),
    notes: [fileSummary(plan), ...(plan.table.notes ?? []), dryRun.draft.summary],
    warnings: [...skippedIn(dryRun), ...plan.skipped, ...Object.values(dryRun.draft.warnings).flat()],
  };
}

const isFollowed = ({ overrides = [] }: InitRequest): boolean =>
  overrides.findLast(({ path }) => path.join(".") === "data.follow")?.value === true;

/** Adapts an entry to `data.follow`, by dropping the settings that need a last pass or a fixed catalogue. */
function forStream(entry: JobEntry): JobEntry {
  const [key, value] = entry;
  if (key === "train") return [key, { batchSize: (value as { batchSize?: number }).batchSize }];
  const mapping = value instanceof Section ? Object.fromEntries(value.entries) : (value as object);
  if (key === "optimizer") return [key, { ...mapping, schedule: undefined, average: undefined }];
  if (key !== "evaluators") return entry;
  return [key, (value as Job["evaluators"]).filter((one) => evaluatorOf(one).definition.observe !== undefined)];
}

function skippedIn({ badRows: { length, 0: first } }: DryRun): string[] {
  const rows = length === 1 ? "1 bad row:" : `${length} bad rows, such as`;
  return length > 0 ? [`Training will skip ${rows} ${first}`] : [];
}

function documentOf(plan: FilePlan, request: InitRequest, jobFile: string, dryRun: DryRun): Document {
  const pathTo: PathWriter = (path) => relative(dirname(jobFile), path).replaceAll(sep, "/") || ".";
  const { inputs, layers, rest } = dryRun.draft.model(dryRun.validation !== undefined, pathTo);
  const document = new Document();
  const warn = (warnings: readonly string[]): string[] => warnings.map((warning) => `Warning: ${warning}.`);

  function pairOf([key, value, ...comments]: JobEntry): Pair {
    const pair = document.createPair<Scalar>(key, value instanceof Section ? blockOf(value.entries) : value);
    if (isCollection(pair.value) && !(value instanceof Section)) pair.value.flow = true;
    if (comments.length > 0) pair.key.commentBefore = comments.flatMap(wrapped).join("\n");
    return pair;
  }
  const blockOf = (entries: readonly JobEntry[]): YAMLMap =>
    Object.assign(new YAMLMap(), { items: entries.map(pairOf) });

  document.commentBefore = " A first job from scull init. Check its guesses before you trust its scores.";
  document.contents = blockOf([
    ["data", new Section(dataOf(plan, request, pathTo, dryRun)), ...warn(plan.skipped)],
    ["inputs", new Section(inputs), ...warn(plan.draft.warnings.inputs)],
    ["layers", new Section(layers)],
    ...(isFollowed(request) ? rest.map(forStream) : rest),
  ]);
  return document;
}

/** The lines of a comment. A control character in a user's text would end it, or be refused. */
function wrapped(comment: string): string[] {
  const plain = comment.replaceAll(/[\p{Cc}\p{Zl}\p{Zp}]/gu, " ");
  return plain.match(new RegExp(`\\S.{0,${WIDTH - 6}}(?=\\s|$)|\\S+`, "gu"))!.map((line) => ` ${line}`);
}

function fileSummary({ source: { format, header }, table, rows }: FilePlan): string {
  const columns = format === "libsvm" ? "" : ` of ${table.width} columns`;
  const named = header === undefined ? "" : header ? " with a header" : " with no header";
  return `Read ${rows} rows${columns}, as ${format}${named}`;
}

function dataOf(plan: FilePlan, { file, test }: InitRequest, pathTo: PathWriter, dryRun: DryRun): JobEntry[] {
  const { format, header, skip } = plan.source;
  const entries: JobEntry[] = [
    ["format", format],
    ["header", header, ...(header ? [] : ["The first row looks like data, so columns go by their numbers, from 0."])],
    ["train", pathTo(file)],
    ...(plan.draft.data ?? []),
    dryRun.validation ?? ["validation", undefined],
    ["test", test && pathTo(test)],
    ["skip", skip],
    ["maxBadRows", dryRun.badRows.length || undefined, "The run lists the rows that it skips in bad-rows.txt."],
  ];
  return entries.filter(([, value]) => value !== undefined);
}

/** Loads the data, so that the job is known to start, for the rows that training would skip and the memory it takes. */
async function tryLoading(draft: Draft, load: (draft: Draft) => Promise<JobDocument<Job>>): Promise<DryRun> {
  const document = await load(draft);
  const { data, inputs, train } = document.value;
  const constrain = (encoding: Encoding): Constraint[] => buildJobNetwork(document, encoding).constraints;
  const spec = { data: { ...data, maxBadRows: MAX_BAD_ROWS }, inputs };
  try {
    const loaded = await loadData(spec, { seed: train.seed, uses: inputRoles(document.value), constrain });
    await loaded.close();
    const fitted = await draft.fit?.(async (other) => {
      const changed = await load(other);
      return { job: changed.value, data: loaded, network: buildJobNetwork(changed, loaded.encoding) };
    });
    return { badRows: loaded.badRows, draft: fitted ?? draft };
  } catch (error) {
    if (error instanceof UsageError && /\bset (?:data|inputs)\./.test(error.message))
      error.message += "\nGive that to scull init as --set KEY=VALUE";
    throw error;
  }
}
