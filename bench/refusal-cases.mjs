// For each limit that the manual states, a small input that is past it. A case's `make` writes its files with `write`, and
// returns the command's arguments. Those that are `large` need megabytes of valid data to reach their limit.
import { execFileSync } from "node:child_process";
import { crc32, deflateRawSync } from "node:zlib";
import { here } from "./programs.mjs";

const MiB = 2 ** 20;
const join = (count, item, separator = "") => Array.from({ length: count }, (_, i) => item(i)).join(separator);
const entries = (count, entry) => Object.fromEntries(Array.from({ length: count }, (_, i) => entry(i)));

function littleEndian(...fields) {
  const bytes = fields.map(([size, value]) => Buffer.from(BigUint64Array.of(BigInt(value)).buffer, 0, size));
  return Buffer.concat(bytes);
}

const JOB = {
  data: { format: "csv", train: "rows.csv" },
  inputs: { x: { type: "dense" }, y: { type: "class" } },
  layers: { out: { type: "fc", input: "x", size: 2 } },
  cost: { type: "crossEntropy", label: "y" },
  optimizer: { type: "sgd" },
  train: { passes: 1, batchSize: 2 },
};
const TRAIN = ["train", "job.json", "--out", "run", "--threads", "1"];

/** Trains the job above with these changes. A file's content is text, bytes, or the length of a file of zeros. */
const training =
  (changes, files = () => ({}), ...flags) =>
  async (write) => {
    const text = typeof changes === "function" ? changes() : changes;
    write("job.json", typeof text === "string" ? text : JSON.stringify({ ...JOB, ...text }));
    for (const [name, content] of Object.entries({ "rows.csv": "x,y\n1,a\n2,b\n", ...(await files()) }))
      write(name, content);
    return [...TRAIN, ...(flags.includes("--device") ? [] : ["--device", "cpu"]), ...flags];
  };

const reading = (format, name, content, { x = JOB.inputs.x, ...data } = {}) => {
  const embedding = { type: "embedding", input: "x", size: 2, pool: "mean", ...(x.type === "ids" && { rows: 9 }) };
  const layers = ["text", "ids"].includes(x.type) ? { out: embedding } : JOB.layers;
  const changes = { data: { format, train: name, ...data }, inputs: { ...JOB.inputs, x }, layers };
  return training(changes, async () => ({ [name]: await content() }));
};
const csv = (content, options) => reading("csv", "rows.csv", content, options);
const plainText = (content, options) =>
  training(
    {
      data: { format: "text", train: "rows.txt", ...options },
      inputs: { x: { type: "text", column: "text" }, y: { type: "class", column: "file" } },
      layers: { out: { type: "embedding", input: "x", size: 2, pool: "mean" } },
    },
    () => ({ "rows.txt": content() }),
  );
const weights = (content) => training({}, () => ({ weights: content() }), "--init", "weights");
const table = (options, device) =>
  training(
    {
      inputs: { ...JOB.inputs, x: { type: "ids" } },
      layers: { huge: { type: "embedding", input: "x", size: 16_384, ...options }, out: { type: "fc", size: 2 } },
    },
    undefined,
    "--device",
    device,
  );
const wide = (device) => {
  const layers = { first: { type: "fc", input: "x", size: 1e5 }, huge: { type: "fc", size: 1e5 } };
  return training({ layers: { ...layers, out: { type: "fc", size: 2 } } }, undefined, "--device", device);
};

const safetensors = (header) => Buffer.concat([littleEndian([8, Buffer.byteLength(header)]), Buffer.from(header)]);

function npy(shape, isFortran) {
  const header = `{'descr': '|u1', 'fortran_order': ${isFortran ? "True" : "False"}, 'shape': (${shape})}\n`;
  return Buffer.concat([
    Buffer.from("\x93NUMPY\x01\0", "latin1"),
    littleEndian([2, header.length]),
    Buffer.from(header),
  ]);
}
const arrays = (shape, isFortran) =>
  training({ data: { format: "npy", train: { x: "x.npy", y: "y.npy" } } }, () => ({
    "x.npy": npy(shape, isFortran),
    "y.npy": Buffer.concat([npy(`${parseInt(shape)},`), Buffer.alloc(parseInt(shape))]),
  }));

/** A part is its name, its text, and perhaps a false size. */
function zip(parts) {
  const bodies = [];
  const directory = [];
  let offset = 0;
  for (const [name, text, size = text.length] of parts) {
    const packed = deflateRawSync(text, { level: 1 });
    const sizes = littleEndian([4, crc32(text)], [4, packed.length], [4, size], [2, name.length], [2, 0]);
    const shared = Buffer.concat([littleEndian([2, 20], [2, 0], [2, 8], [4, 0]), sizes]);
    const place = littleEndian([6, 0], [4, 0], [4, offset]);
    directory.push(littleEndian([4, 0x02014b50], [2, 20]), shared, place, Buffer.from(name));
    bodies.push(Buffer.concat([littleEndian([4, 0x04034b50]), shared, Buffer.from(name), packed]));
    offset += bodies.at(-1).length;
  }
  const listing = Buffer.concat(directory);
  const counts = littleEndian([4, 0x06054b50], [4, 0], [2, parts.length], [2, parts.length]);
  return Buffer.concat([...bodies, listing, counts, littleEndian([4, listing.length], [4, offset], [2, 0])]);
}

function workbook(rows) {
  const kinds = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
  const link = (kind, target) =>
    `<Relationships><Relationship Id="r1" Type="${kinds}/${kind}" Target="${target}"/></Relationships>`;
  return zip([
    ["[Content_Types].xml", "<Types/>"],
    ["_rels/.rels", link("officeDocument", "xl/workbook.xml")],
    ["xl/workbook.xml", `<workbook><sheets><sheet name="a" sheetId="1" r:id="r1"/></sheets></workbook>`],
    ["xl/_rels/workbook.xml.rels", link("worksheet", "worksheets/sheet1.xml")],
    ["xl/worksheets/sheet1.xml", `<worksheet><sheetData>${rows}</sheetData></worksheet>`],
  ]);
}
const sheetRow = (row, column) => `<row r="${row}"><c r="${column}${row}"><v>1</v></c></row>`;

/** A frame of runs of 128 KiB of one byte. Its window is 2 to the power `windowLog`. */
function zstd(windowLog, start, byte, runs) {
  const run = (i) => littleEndian([3, ((2 ** 17) << 3) | 2 | (i === runs - 1)], [1, byte]);
  const head = littleEndian([4, 0xfd2fb528], [1, 0], [1, (windowLog - 10) << 3], [3, start.length << 3]);
  return Buffer.concat([head, Buffer.from(start), ...Array.from({ length: runs }, (_, i) => run(i))]);
}

/** A file whose footer claims `count` values in a row group. */
async function parquet(count) {
  const { ByteWriter, ParquetWriter } = await import("hyparquet-writer");
  const writer = new ByteWriter();
  const schema = [
    { name: "root", num_children: 2 },
    ...["x", "y"].map((name) => ({ name, type: "INT32", repetition_type: "REQUIRED" })),
  ];
  const file = new ParquetWriter({ writer, schema });
  await file.write({ columnData: ["x", "y"].map((name) => ({ name, data: [0, 1] })) });
  file.row_groups[0].columns[0].meta_data.num_values = BigInt(count);
  await file.finish();
  return Buffer.from(writer.getBuffer());
}

function png(side) {
  const word = (value) => littleEndian([4, value]).reverse();
  const chunk = (type, data) => {
    const body = Buffer.concat([Buffer.from(type), data]);
    return Buffer.concat([word(data.length), body, word(crc32(body))]);
  };
  const header = chunk("IHDR", Buffer.concat([word(side), word(side), Buffer.of(8, 0, 0, 0, 0)]));
  return Buffer.concat([Buffer.from("89504e470d0a1a0a", "hex"), header, chunk("IDAT", Buffer.alloc(16))]);
}
const photo = (content) =>
  training({ inputs: { ...JOB.inputs, x: { type: "image", size: 8 } } }, () => ({
    "rows.csv": "x,y\na.png,a\na.png,b\n",
    "a.png": content(),
  }));

function tarHeader(size) {
  const header = Buffer.alloc(1024);
  header.write("a.w0");
  header.write(size.toString(8).padStart(11, "0"), 124);
  header.write("        0", 148);
  header.write("ustar\x0000", 257);
  header.write(
    `${header
      .reduce((sum, byte) => sum + byte)
      .toString(8)
      .padStart(6, "0")}\0`,
    148,
  );
  return header;
}

const words = (count) =>
  `x,y\n${join(Math.ceil(count / 1000), (row) => `${join(1000, (i) => (1000 * row + i).toString(36), " ")},${row % 2}\n`)}`;
/** Trains and saves a model of just over 2 GiB, which takes half a minute. */
async function exportingLargeModel(write, cwd) {
  const args = await table({ rows: 2 ** 23 + 1, size: 64, sparse: true }, "cpu")(write);
  execFileSync(process.execPath, [here("../dist/cli/main.js"), ...args], { cwd });
  return ["export", "run", "--format", "onnx", "--out", "model.onnx"];
}

const STARS = `${"*a".repeat(14)}*b`;
const TENSOR = '{"dtype":"F32","shape":[0],"data_offsets":[0,0]}';
const SPARSE = { x: { type: "sparse" } };
const TEXT = { x: { type: "text", minCount: 1 } };

// prettier-ignore
export const cases = [
  { name: "job: bytes", says: /at most 1 MiB/, make: training(() => "#".repeat(MiB + 1)) },
  { name: "job: nested lists", says: /32 levels/, make: training(() => "[".repeat(800_000)) },
  { name: "job: nested blocks", says: /32 levels/, make: training(() => "- ".repeat(400_000)) },
  { name: "job: stray brackets", says: /job.json:1/, make: training(() => "]".repeat(800_000)) },
  { name: "job: stray commas", says: /100000 values/, make: training(() => `[${",".repeat(800_000)}]`) },
  { name: "job: values", says: /100000 values/, large: true, make: training(() => `a: [${"1,".repeat(500_000)}]`) },
  { name: "job: keys", says: /100000 values/, large: true, make: training(() => join(100_001, (i) => `${i}: 0\n`)) },
  { name: "job: aliases", says: /1000 aliases/, make: training(() => `a: &a 1\nb: [${"*a,".repeat(1001)}]`) },
  { name: "job: aliases of aliases", says: /aliases/, make: training(() => `a0: &a0 [1]\n${join(30, (i) => `a${i + 1}: &a${i + 1} [*a${i}, *a${i}]\n`)}`) },
  { name: "job: 40,000 unknown keys", says: /unknown key/, large: true, make: training(() => entries(40_000, (i) => [`k${i}`, 0])) },
  { name: "job: a long unknown name", says: /expected/, make: training(() => ({ layers: { ["a".repeat(400_000)]: JOB.layers.out, out: { type: "fc", size: 2, input: "b".repeat(400_000) } } })) },
  { name: "job: layers", says: /2000 layers/, make: training(() => ({ layers: entries(2001, (i) => [`l${i}`, JOB.layers.out]) })) },
  { name: "job: stars in parameters", says: /parameters/, make: training({ layers: { ["a".repeat(60)]: JOB.layers.out }, parameters: { [STARS]: { frozen: true } } }) },
  { name: "job: stars in init.names", says: /one \*/, make: training({ init: { names: { [STARS]: STARS } } }, () => ({ weights: safetensors("{}") }), "--init", "weights") },
  { name: "job: trainers", says: /1024/, make: training({ cluster: { trainers: 1025 } }) },
  { name: "job: beam", says: /256/, make: training({ generate: { beam: 257 } }) },
  { name: "job: history", says: /100/, make: training({ optimizer: { type: "lbfgs", history: 101 } }) },
  { name: "job: memoryMiB", says: /2048/, make: csv(() => "", { memoryMiB: 2049 }) },
  { name: "job: maxBadRows", says: /1000000/, make: csv(() => "", { maxBadRows: 1_000_001 }) },
  { name: "table: row", says: /16384/, make: table({ capacity: 128, size: 16_385 }, "cpu") },
  { name: "table: capacity", says: /1073741824/, make: table({ capacity: 2 ** 30 + 1 }, "cpu") },
  ...["cpu", "webgpu"].flatMap((device) => [
    { name: `memory: layer, ${device}`, says: /huge\.weight needs/, device, make: wide(device) },
    { name: `memory: hash table, ${device}`, says: /huge\.weight needs/, device, make: table({ capacity: 2 ** 24 }, device) },
    { name: `memory: array table, ${device}`, says: /huge\.weight needs/, device, make: table({ rows: 2 ** 30, sparse: true }, device) },
  ]),
  { name: "pattern: stars", says: /no file/, make: training({ data: { format: "csv", train: STARS } }, () => ({ ["a".repeat(60)]: "" })) },
  { name: "pattern: braces", says: /1024 patterns/, make: training({ data: { format: "csv", train: "{a,a}".repeat(40) } }) },
  { name: "safetensors: header", says: /limit is 100000000/, make: weights(() => Buffer.concat([littleEndian([8, 100_000_001]), Buffer.from("{")])) },
  { name: "safetensors: 90 MB of tensors", says: /131072 tensors/, large: true, make: weights(() => safetensors(`{${join(1_500_000, (i) => `"t${i}":${TENSOR}`, ",")}}`)) },
  { name: "safetensors: 90 MB of brackets", says: /nesting/, large: true, make: weights(() => safetensors(`{"a":${"[".repeat(9e7)}`)) },
  { name: "safetensors: 90 MB of numbers", says: /values/, large: true, make: weights(() => safetensors(`{"a":[${"0,".repeat(45e6)}0]}`)) },
  { name: "safetensors: 90 MB of text", says: /weights/, large: true, make: weights(() => safetensors(`{"a":"語${"a".repeat(9e7)}"}`)) },
  { name: "weights: Paddle archive", says: /2147483648 bytes/, make: weights(() => tarHeader(2 ** 31 + 1)) },
  { name: "weights: files in a folder", says: /100000 files/, large: true, make: training({}, () => entries(100_001, (i) => [`many/${i}`, ""]), "--init", "many") },
  { name: "xgboost: bytes", says: /256 MiB/, make: (write) => (write("model.json", 256 * MiB + 1) ?? ["import", "model.json", "--out", "run"]) },
  { name: "ONNX: bytes", says: /less than 2 GiB/, large: true, make: exportingLargeModel },
  { name: "token file", says: /1 MiB/, make: (write) => (write("token", MiB + 1) ?? ["pserver", "--listen", "127.0.0.1:0", "--token-file", "token"]) },
  { name: "npy: Fortran order", says: /1073741824 bytes/, make: arrays("65, 16777216", true) },
  { name: "npy: false shape", says: /cut short/, make: arrays("2, 4096, 4096", true) },
  { name: "npy: numbers in a row", says: /16777216 numbers/, make: arrays("2, 16777217") },
  { name: "line", says: /16777216 bytes/, make: csv(() => 16 * MiB + 1) },
  { name: "JSON object", says: /16777216/, large: true, make: reading("json", "rows.json", () => `[{"x":[${"1,".repeat(9 * MiB)}1]}]`) },
  { name: "CSV row", says: /16777216 characters/, large: true, make: csv(() => `x,y\n1,a\n2,"${"a\n".repeat(9 * MiB)}`) },
  { name: "paragraph", says: /16777216 characters/, large: true, make: plainText(() => "ab\n".repeat(6 * MiB), { row: "paragraph" }) },
  { name: "sentence", says: /16777216 characters/, large: true, make: training({ data: { format: "conll", train: "rows.txt" }, inputs: { x: { type: "text", column: 0 }, y: { type: "class", column: 1 } }, layers: { out: { type: "embedding", input: "x", size: 2, pool: "mean" } } }, () => ({ "rows.txt": "a b\n".repeat(4 * MiB + 1) })) },
  { name: "window", says: /16777216 characters/, large: true, make: plainText(() => "abc def ghi\n".repeat(1.5 * MiB), { window: 2 ** 24, tokens: "words" }) },
  { name: "zip: expansion", says: /500 times/, make: reading("csv", "rows.zip", () => zip([["a.csv", "x,y\n", 2 ** 30 + 1]])) },
  { name: "zip: entries", says: /16384 entries/, large: true, make: reading("csv", "rows.zip", () => zip(Array.from({ length: 16_385 }, (_, i) => [`${i}`, ""]))) },
  { name: "zst: expansion", says: /500 times/, large: true, make: reading("csv", "rows.zst", () => zstd(17, "x,y\n1,a\n", 10, 8193)) },
  { name: "zst: window", says: /128 MiB/, make: reading("csv", "rows.zst", () => zstd(28, "x,y\n", 10, 1)) },
  { name: "workbook: file", says: /536870912/, large: true, make: reading("xlsx", "rows.xlsx", () => 512 * MiB + 1) },
  { name: "workbook: parts", says: /536870912/, make: reading("xlsx", "rows.xlsx", () => zip([["a.xml", "a", 512 * MiB + 1]])) },
  { name: "workbook: texts", says: /67108864/, make: reading("xlsx", "rows.xlsx", () => zip([["xl/sharedStrings.xml", "a", 64 * MiB + 1]])) },
  { name: "sheet: rows", says: /1048576/, make: reading("xlsx", "rows.xlsx", () => workbook(sheetRow(2 ** 20 + 1, "A"))) },
  { name: "sheet: cells", says: /33554432 cells/, large: true, make: reading("xlsx", "rows.xlsx", () => workbook(join(2049, (i) => sheetRow(i + 1, "XFD")))) },
  { name: "nested lists", says: /8 deep/, make: reading("jsonl", "rows.jsonl", () => `{"x":${"[".repeat(9)}1${"]".repeat(9)},"y":0}`) },
  { name: "sparse features", says: /6710886\d/, make: csv(() => "x,y\n67108865:1,a\n1:1,b\n", SPARSE) },
  { name: "named features", says: /1048576 names/, large: true, make: reading("jsonl", "rows.jsonl", () => join(1049, (row) => `{"x":{${join(1000, (i) => `"f${1000 * row + i}":1`, ",")}},"y":${row % 2}}\n`), SPARSE) },
  { name: "file of names", says: /1048576 names/, large: true, make: training({ inputs: { ...JOB.inputs, x: { type: "sparse", names: "names.txt" } } }, () => ({ "names.txt": join(MiB + 1, (i) => `f${i}\n`) })) },
  { name: "labels", says: /1048576 distinct/, large: true, make: csv(() => `x,y\n${join(MiB + 1, (i) => `1,c${i}\n`)}`) },
  { name: "id", says: /4294967296/, make: csv(() => "x,y\n4294967296,a\n1,b\n", { x: { type: "ids", sequence: true } }) },
  { name: "tokens in a sequence", says: /10000 tokens/, make: csv(() => `x,y\n${"a ".repeat(10_001)},a\na,b\n`, TEXT) },
  { name: "distinct tokens", says: /4194304 distinct/, large: true, make: csv(() => words(4 * MiB + 1), TEXT) },
  { name: "vocabulary", says: /at most 1048576/, large: true, make: csv(() => words(MiB + 1), TEXT) },
  { name: "folders", says: /32 deep/, make: training({ data: { format: "images", train: "a" }, inputs: { x: { type: "image", column: "image", size: 8 }, y: { type: "class", column: "label" } } }, () => ({ [`${"a/".repeat(34)}a.png`]: "" })) },
  { name: "Parquet row group", says: /134217728 values/, make: reading("parquet", "rows.parquet", () => parquet(2 ** 27)) },
  { name: "photo: pixels", says: /134217728 pixels/, make: photo(() => png(11_586)) },
  { name: "photo: bytes", says: /268435456 bytes/, make: photo(() => 256 * MiB + 1) },
  { name: "rows in a group", says: /65536 rows/, make: csv(() => `x,y\n${"1,a\n".repeat(65_537)}`, { groupBy: "y" }) },
  { name: "random data", says: /2 GiB/, make: training({ data: { format: "random", rows: 2 ** 28 + 1 }, inputs: { x: { type: "dense", shape: [1] }, y: { type: "class", classes: 2 } } }) },
  { name: "init: columns", says: /65,?536/, make: (write) => (write("rows.csv", `${join(65_537, (i) => `c${i}`, ",")}\n${"1,".repeat(65_536)}1\n`) ?? ["init", "rows.csv", "--label", "c0"]) },
];
