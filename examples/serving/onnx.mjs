// Serves any model that `scull export --format onnx` wrote, from raw rows, by the rules of docs/export.md.
// It needs onnxruntime-web, and nothing of scull's.
import { createHash } from "node:crypto";
import { readFile } from "node:fs/promises";
import * as ort from "onnxruntime-web";

const find = (map, key) => (Object.hasOwn(map, key) ? map[key] : undefined);
const text = (cell) => String(cell ?? "").trim();
const items = (cell, separator = /\s+/) => (Array.isArray(cell) ? cell : text(cell).split(separator).filter(text));
const pairs = (cell) => items(cell).map((pair) => (Array.isArray(pair) ? pair : pair.split(":")).map(Number));
const sizeOf = (shape) => shape.reduce((a, b) => a * b, 1);

function numberIn(cell, { tensor, takesNaN }) {
  if (takesNaN && !text(cell)) return NaN;
  if (!text(cell) || !Number.isFinite(Number(cell))) throw new Error(`${tensor.name}: "${text(cell)}" is no number`);
  return Number(cell);
}

function labelKey(label) {
  if (/^[+-]?\d+$/.test(label)) return String(BigInt(label));
  if (/^(true|false)$/i.test(label)) return label.toLowerCase();
  return /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i.test(label) ? String(Number(label)) : label.normalize();
}

function classOf(cell, { tensor, classes, unknown }) {
  const number = find(classes, labelKey(text(cell))) ?? unknown;
  if (number === undefined) throw new Error(`${tensor.name}: "${text(cell)}" is no class of the model`);
  return number;
}

/** For each kind of input: from its columns' cells to a row's values or, for a sequence, each token's. */
const readers = {
  numbers(cells, input) {
    const numbers = (list) => list.flat(Infinity).map((cell) => numberIn(cell, input));
    if (input.lengths) return items(cells[0]).map((_, step) => numbers(cells.map((cell) => items(cell)[step])));
    if (input.firstIndex === undefined) return numbers(cells);
    const values = Array(sizeOf(input.tensor.shape.slice(1))).fill(0);
    for (const [index, value] of pairs(cells[0])) values[index - input.firstIndex] = value;
    return values;
  },
  image: ([pixels]) => [...pixels],
  ids: (cells, input) => (input.lengths ? items(cells[0]) : cells.flat(Infinity)).map((id) => numberIn(id, input)),
  keys(cells, { lengths, maps, missing, unknown, wholeNumber }) {
    const ids = lengths ? items(cells[0]) : cells.flat();
    return (ids.length > 0 ? ids : [missing]).map((id, i) => {
      const key = text(id ?? missing).normalize();
      return find(maps[i % maps.length], key.replace(new RegExp(wholeNumber), "$1")) ?? unknown;
    });
  },
  text([cell], { lowercase, pattern, vocabulary, unknown, end }) {
    const clean = (words) => (lowercase ? words.toLowerCase() : words).normalize();
    const tokens = Array.isArray(cell)
      ? cell.map((token) => clean(String(token)))
      : (clean(text(cell)).match(new RegExp(pattern, "gsu")) ?? []);
    const ids = tokens.map((token) => find(vocabulary, token) ?? unknown);
    if (end !== undefined) ids.push(end);
    return ids.length > 0 ? ids : [unknown];
  },
  class: ([cell], input) => (input.lengths ? items(cell, input.separator) : [cell]).map((one) => classOf(one, input)),
  classSet([cell], input) {
    const held = items(cell, input.separator).map((one) => classOf(one, input));
    return Array.from({ length: input.tensor.shape[1] }, (_, i) => Number(held.includes(i)));
  },
  /** Each entry's feature and value. */
  sparse(cells, input) {
    const [[cell], { firstIndex, names, size }] = [cells, input];
    if (firstIndex === undefined) return cells.map((one, feature) => [feature, text(one) ? numberIn(one, input) : 0]);
    const byKey = (key) => (names ? find(names, key) : key - firstIndex);
    const entries =
      typeof cell === "string" || Array.isArray(cell)
        ? pairs(cell).map(([index, value]) => [index - firstIndex, value])
        : Object.entries(cell).map(([key, value]) => [byKey(key), Number(value)]);
    return entries.filter(([feature]) => feature >= 0 && feature < size);
  },
};

/** The graph's inputs for one of the JSON's, as pairs of a name and a tensor. */
function feedsOf(input, rows, steps) {
  const { tensor, lengths, indices, columns } = input;
  const absent = columns.find((column) => rows.some((row) => row[column] === undefined));
  if (absent !== undefined) throw new Error(`a row lacks the column ${absent}`);
  const values = rows.map((row) =>
    readers[input.kind](
      columns.map((column) => row[column]),
      input,
    ),
  );

  function feed({ name, type }, lists, shape) {
    const flat = lists.map((list) => list.flat());
    if (flat.some(({ length }) => length !== sizeOf(shape))) throw new Error(`${name}: a row has the wrong size`);
    return [name, new ort.Tensor(type, flat.flat(), [rows.length, ...shape])];
  }
  function padded(port, lists) {
    const [length, token] = [lists.reduce((most, list) => Math.max(most, list.length), steps), port.shape.slice(2)];
    const zeros = Array(sizeOf(token)).fill(0);
    const full = lists.map((list) => Array.from({ length }, (_, i) => list[i] ?? zeros));
    return feed(port, full, [length, ...token]);
  }

  const part = (at) => values.map((entries) => entries.map((entry) => entry[at]));
  if (indices) return [padded(indices, part(0)), padded(tensor, part(1))];
  if (!lengths) return [feed(tensor, values, tensor.shape.slice(1))];
  const kept = values.map((tokens) => tokens.slice(0, input.maxLength));
  const counts = kept.map(({ length }) => [length]);
  if (counts.some(([count]) => count < 1 || count > input.longest))
    throw new Error(`${tensor.name}: a row is empty or too long`);
  return [padded(tensor, kept), feed(lengths, counts, [])];
}

export async function loadOnnx(file) {
  const [graph, manifest] = [await readFile(file), JSON.parse(await readFile(`${file}.json`, "utf8"))];
  const { version, sha256, inputs, output } = manifest;
  if (version !== 1) throw new Error(`${file}.json has version ${version}, and this program reads 1`);
  if (createHash("sha256").update(graph).digest("hex") !== sha256) throw new Error(`${file}.json is another model's`);
  const session = await ort.InferenceSession.create(graph);
  const along = inputs.find(({ tensor }) => tensor.name === output.along);
  return {
    manifest,
    release: () => session.release(),
    /**
     * A row has its cells by their column's name or number. Returns each row's values, for a sequence one token's
     * after another. Sequences are padded to `steps` or to the longest, whichever is more.
     */
    async predict(rows, steps = 1) {
      const feeds = Object.fromEntries(inputs.flatMap((input) => feedsOf(input, rows, steps)));
      const { data, dims } = (await session.run(feeds))[output.tensor.name];
      return rows.map((_, row) => {
        const [start, tokens] = [row * sizeOf(dims.slice(1)), along ? Number(feeds[along.lengths.name].data[row]) : 1];
        return [...data.subarray(start, start + tokens * dims.at(-1))];
      });
    },
  };
}
