// Serves any model that `scull export --format onnx` wrote, from raw rows, by the rules of docs/import-export.md.
// It needs onnxruntime-web, for subwords also @huggingface/tokenizers, and nothing of scull's.
import { createHash } from "node:crypto";
import { readFile } from "node:fs/promises";
import * as ort from "onnxruntime-web";

const find = (map, key) => (Object.hasOwn(map, key) ? map[key] : undefined);
const text = (cell) => (Number.isNaN(cell) ? "" : String(cell ?? "").trim());
const sizeOf = (shape) => shape.reduce((a, b) => a * b, 1);
const isMissing = (cell, { missingValues = [] }) =>
  !Array.isArray(cell) && (!text(cell) || missingValues.includes(text(cell)));

const WORDS = { true: true, True: true, false: false, False: false, null: null, None: null, nan: null, NaN: null };
const ESCAPES = { b: "\b", f: "\f", n: "\n", r: "\r", t: "\t" };

/** Parses a cell that holds a JSON, Python or NumPy literal. Any other cell is returned unchanged. */
function literalIn(cell) {
  if (typeof cell !== "string" || !/^(\[.*\]|\(.*\)|\{.*\})$/s.test(cell.trim())) return cell;
  const tokens = cell.match(/"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[[\](){}:]|[^\s,:[\](){}]+/gs);
  const unescaped = (_, code) =>
    code.length > 1 ? String.fromCodePoint(parseInt(code.slice(1), 16)) : (ESCAPES[code] ?? code);
  let hasBareWords = false;
  function next() {
    const token = tokens.shift();
    if (/^["']/.test(token)) return token.slice(1, -1).replace(/\\(x\w{2}|u\w{4}|U\w{8}|.)/gs, unescaped);
    if (Object.hasOwn(WORDS, token)) return WORDS[token];
    if (/^-?\d{16,}$/.test(token)) return token;
    if (/^-?((0|[1-9]\d*)(\.\d*)?|\.\d+)(e[+-]?\d+)?$/i.test(token)) return Number(token);
    if (!"[({".includes(token)) return void (hasBareWords = true);
    const [list, entries] = [[], []];
    while (tokens.length > 0 && !"])}".includes(tokens[0])) {
      list.push(next());
      if (token === "{" && tokens[0] === ":" && tokens.shift()) entries.push([list.pop(), next()]);
    }
    tokens.shift();
    return entries.length > 0 ? Object.fromEntries(entries) : list;
  }
  const value = next();
  if (!hasBareWords && tokens.length === 0) return value;
  return /^\[([^[\]'"]*)\]$/.exec(cell.trim())?.[1].split(",").map(text) ?? cell;
}

function items(cell, { separator = /\s+/, readsLiterals = true }) {
  const list = readsLiterals ? literalIn(cell) : cell;
  return Array.isArray(list) ? list : text(cell).split(separator).filter(text);
}

/** A cell's number, or NaN if it is missing. `column` is the cell's place among the input's columns. */
function numberOrNaN(cell, { tensor, missingValues = [], decimals }, column = 0) {
  const plain = text(cell).normalize("NFKC").toLowerCase().replaceAll("−", "-");
  if (!plain || missingValues.includes(plain)) return NaN;
  const hasComma = typeof cell === "string" && decimals?.[column] === ",";
  const group = /^[+-]?[1-9]\d{0,2}([ ,.'’])(?:(?:\d{3}\1)*|(?:\d\d\1)+)\d{3}(?:(?!\1)[.,]\d+)?$/.exec(plain)?.[1];
  const ungrouped = group && group !== (hasComma ? "," : ".") ? plain.replaceAll(group, "") : plain;
  const numeral = hasComma ? ungrouped.replace(/[.,]/g, (mark) => (mark === "," ? "." : ",")) : ungrouped;
  const number = find({ true: 1, false: 0 }, plain) ?? (/^0[box]/.test(numeral) ? NaN : Number(numeral));
  if (!Number.isFinite(number)) throw new Error(`${tensor.name}: "${text(cell)}" is no number`);
  return missingValues.some((code) => Number(code) === number) ? NaN : number;
}

function numberIn(cell, input, column) {
  const number = numberOrNaN(cell, input, column);
  if (Number.isNaN(number) && !input.takesNaN) throw new Error(`${input.tensor.name}: "${text(cell)}" is no number`);
  return number;
}

const pairs = (cell, input) =>
  items(cell, input)
    .map((pair) => (Array.isArray(pair) ? pair : pair.split(":")))
    .map(([index, value]) => [Number(index), numberIn(value, input)]);

function labelKey(label) {
  if (/^[+-]?\d+$/.test(label)) return String(BigInt(label));
  if (/^(true|false)$/i.test(label)) return label.toLowerCase();
  return /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i.test(label) ? String(Number(label)) : label.normalize();
}

function classOf(cell, { tensor, classes, isVerbatim, lookalikes = {}, unknown }) {
  const label = text(cell);
  const folded = label.normalize("NFKC").toLowerCase();
  const number =
    find(classes, isVerbatim ? label.normalize() : labelKey(label)) ??
    find(lookalikes, labelKey(folded.replace(/\p{C}|(?<=.)\.$/gu, ""))) ??
    unknown;
  if (number === undefined) throw new Error(`${tensor.name}: "${label}" is no class of the model`);
  return number;
}

const DAY_MS = 86_400_000;

/** The time on the writer's clock, as if that were UTC. This takes ISO 8601 and Unix time; scull reads more. */
function timeIn(cell, { tensor }) {
  if (/^\d{9,}(\.\d+)?$/.test(text(cell))) return cell * 1000 ** (1 - Math.floor((Math.log10(cell) - 8) / 3));
  const [, day, time = "00:00"] = /^(\d{4}-\d\d-\d\d)(?:[T ]([\d:.]+)(?: ?(?:Z|[+-][\d:]+))?)?$/.exec(text(cell)) ?? [];
  const ms = Date.parse(`${day}T${time}Z`);
  if (!day || Number.isNaN(ms)) throw new Error(`${tensor.name}: "${text(cell)}" is no ISO 8601 date`);
  return ms;
}

/** Where a time lies in each cycle, from 0 to 1. */
function phasesOf(ms) {
  const date = new Date(ms);
  const year = date.getUTCFullYear();
  const shareOfDays = (from, to) => (Math.floor((ms - from) / DAY_MS) * DAY_MS) / (to - from);
  return {
    year: shareOfDays(Date.UTC(year), Date.UTC(year + 1)),
    month: shareOfDays(Date.UTC(year, date.getUTCMonth()), Date.UTC(year, date.getUTCMonth() + 1)),
    week: date.getUTCDay() / 7,
    day: (ms / DAY_MS) % 1,
  };
}

const idIn = (cell, { wholeNumber, missing }) =>
  (text(cell) || missing).normalize().replace(new RegExp(wholeNumber), "$1");

/** The lengths that one text or two keep of `room`: the longer is cut until they are level. */
function lengthsWithin(room, [first, second = []]) {
  const shorter = Math.min(first.length, second.length, Math.floor(room / 2));
  return first.length > second.length ? [room - shorter, shorter] : [shorter, room - shorter];
}

/** Encoders by kind of input: from its columns' cells to a row's values or, for a sequence, each token's. */
const readers = {
  numbers(cells, input) {
    const size = sizeOf(input.tensor.shape.slice(input.lengths ? 2 : 1));
    function numbers(some) {
      const found = some.flatMap((cell, at) => [literalIn(cell)].flat(Infinity).map((one) => numberIn(one, input, at)));
      return found.length === 1 && Number.isNaN(found[0]) ? Array(size).fill(NaN) : found;
    }
    if (input.lengths) {
      const lists = cells.map((cell) => items(cell, input));
      return lists[0].map((_, step) => numbers(lists.map((list) => list[step])));
    }
    if (input.firstIndex === undefined) return numbers(cells);
    const values = Array(size).fill(0);
    for (const [index, value] of pairs(cells[0], input)) values[index - input.firstIndex] = value;
    return values;
  },
  image: ([pixels]) => [...pixels],
  mask: ([pixels], { values, ignore }) =>
    Array.from(pixels, (pixel) => ([ignore].flat().includes(pixel) ? 0 : 1 + (values?.indexOf(pixel) ?? pixel))),
  ids: (cells, input) =>
    (input.lengths ? items(cells[0], input) : cells.map(literalIn).flat(Infinity)).map((id) => numberIn(id, input)),
  keys(cells, input) {
    const { tensor, lengths, maps, missing, unknown, keep, readsLiterals } = input;
    const listed = cells.length === 1 && readsLiterals ? literalIn(cells[0]) : undefined;
    const ids = lengths ? items(cells[0], input) : listed?.length === tensor.shape[1] ? [listed].flat() : cells.flat();
    const all = ids.length > 0 || keep === "last" ? ids : [missing];
    return all.map((id, i) => find(maps[i % maps.length], idIn(id, input)) ?? unknown);
  },
  cross(cells, input) {
    const { aliases, maps, unknown } = input;
    const ids = cells.map((cell, i) => find(aliases[i % aliases.length], idIn(cell, input)) ?? idIn(cell, input));
    return [find(maps[0], JSON.stringify(ids)) ?? unknown];
  },
  buckets: (cells, input) =>
    cells.map((cell, i) => {
      const x = numberOrNaN(cell, input, i);
      return (
        input.firstIds[i] +
        (Number.isNaN(x) ? input.missingBuckets[i] : input.edges[i].filter((edge) => edge < x).length)
      );
    }),
  date([cell], input) {
    if (!text(cell) || input.missingValues.includes(text(cell).toLowerCase()))
      return Array(input.tensor.shape[1]).fill(0);
    const ms = timeIn(cell, input);
    const [first, last] = input.span;
    return input.parts.flatMap(({ part, harmonics }) => {
      if (part === "trend") return Math.min(1, Math.max(-1, (2 * ms - first - last) / (last - first || 1)));
      const angles = Array.from({ length: harmonics }, (_, k) => 2 * Math.PI * (k + 1) * phasesOf(ms)[part]);
      return angles.flatMap((angle) => [Math.sin(angle), Math.cos(angle)]);
    });
  },
  text([cell], input) {
    const { lowercase, pattern, vocabulary, unknown, end, readsLiterals } = input;
    const clean = (words) => (lowercase ? words.toLowerCase() : words).normalize();
    const listed = readsLiterals && /^\s*\[\s*['"\]]/.test(cell) ? literalIn(cell) : cell;
    const tokens = Array.isArray(listed)
      ? listed.map((token) => clean(String(token ?? "")))
      : (clean(isMissing(cell, input) ? "" : text(cell)).match(new RegExp(pattern, "gsu")) ?? []);
    const ids = tokens.map((token) => find(vocabulary, token) ?? unknown);
    if (end !== undefined) ids.push(end);
    return ids.length > 0 ? ids : [unknown];
  },
  /** Each token's id and type. */
  subwords(cells, { library, template, second, cut, trim, lowercase, endTokens, filler, maxLength = Infinity }) {
    const texts = cells
      .map((cell) => (trim ? text(cell) : String(cell ?? "")))
      .map((own) => library.encode(lowercase ? own.toLowerCase() : own, { add_special_tokens: false }).ids);
    const completes = second === "completion";
    const hasPrompt = !completes || texts.length > 1;
    if (!hasPrompt) texts.unshift([]);
    if (completes) texts[1].push(endTokens[0]);
    const parts = hasPrompt
      ? template
      : template.slice(
          0,
          template.findIndex(({ id }) => id === undefined),
        );
    const lengths = lengthsWithin(maxLength - parts.filter(({ id }) => id !== undefined).length, texts);
    const kept = texts.map((ids, i) =>
      (completes ? i === 0 : cut === "start")
        ? ids.slice(Math.max(0, ids.length - lengths[i]))
        : ids.slice(0, lengths[i]),
    );
    const tokens = parts.flatMap(({ id, text, type }) =>
      (id === undefined ? kept[text] : [id]).map((one) => [one, type]),
    );
    if (completes) for (const id of kept[1]) tokens.push([id, Number(tokens.length > 0)]);
    return tokens.length > 0 ? tokens : [[filler, 0]];
  },
  class([cell], input) {
    if (input.lengths) return items(cell, input).map((one) => classOf(one, input));
    if (!isMissing(cell, input)) return [classOf(cell, input)];
    if (input.missingClass === undefined) throw new Error(`${input.tensor.name}: the class is missing`);
    return [input.missingClass];
  },
  classSet([cell], input) {
    const held = isMissing(cell, input) ? [] : items(cell, input).map((one) => classOf(one, input));
    return Array.from({ length: input.tensor.shape[1] }, (_, i) => Number(held.includes(i)));
  },
  /** Each entry's feature and value. */
  sparse(cells, input) {
    const { firstIndex, names, size, missingValues = [] } = input;
    if (firstIndex === undefined) return cells.map((one, feature) => [feature, numberOrNaN(one, input, feature) || 0]);
    const cell = literalIn(cells[0] ?? "");
    if (typeof cell !== "object" && missingValues.includes(String(cell).trim().toLowerCase())) return [];
    const byKey = (key) => (names ? find(names, key) : key - firstIndex);
    const entries =
      typeof cell === "string" || Array.isArray(cell)
        ? pairs(cell, input).map(([index, value]) => [index - firstIndex, value])
        : Object.entries(cell).map(([key, value]) => [byKey(key), numberOrNaN(value, input) || 0]);
    return entries.filter(([feature]) => feature >= 0 && feature < size);
  },
};

/** A row with the columns that the model has saved for its key, unless it has them itself. */
function withJoined(row, join) {
  join.rows ??= new Map(join.keys.map((key, at) => [key, at]));
  const cellFor = (cells, key) =>
    Array.isArray(key)
      ? key.map((one) => cellFor(cells, one))
      : (cells[
          join.rows.get(
            text(key)
              .replace(/^(-?\d+)\.0+$/, "$1")
              .normalize(),
          )
        ] ?? null);
  const lacking = join.columns.filter(({ name }) => !Array.isArray(row[name]) && !text(row[name]));
  return { ...row, ...Object.fromEntries(lacking.map(({ name, cells }) => [name, cellFor(cells, row[join.on])])) };
}

/** The tensors to feed for one entry of the JSON's `inputs`, as pairs of a name and a tensor. */
function feedsOf(input, given, steps) {
  const { tensor, lengths, indices, types, columns, joins = [], keep, maxLength = Infinity } = input;
  const rows = given.map((row) => joins.reduce(withJoined, row));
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
  const kept = values.map((tokens) => (keep === "last" ? tokens.slice(-maxLength) : tokens.slice(0, maxLength)));
  const counts = kept.map(({ length }) => [length]);
  if (counts.some(([count]) => (count < 1 && keep !== "last") || count > input.longest))
    throw new Error(`${tensor.name}: a row is empty or too long`);
  const ports =
    input.kind === "subwords"
      ? [tensor, types ?? []].flat().map((port, at) => padded(port, part(at)))
      : [padded(tensor, kept)];
  return [...ports, feed(lengths, counts, [])];
}

export async function loadOnnx(file) {
  const [graph, manifest] = [await readFile(file), JSON.parse(await readFile(`${file}.json`, "utf8"))];
  const { version, sha256, inputs, outputs } = manifest;
  if (![1, 2].includes(version)) throw new Error(`${file}.json has version ${version}, and this program reads 1 and 2`);
  if (createHash("sha256").update(graph).digest("hex") !== sha256) throw new Error(`${file}.json is another model's`);
  for (const input of inputs.filter(({ kind }) => kind === "subwords")) {
    const { Tokenizer } = await import("@huggingface/tokenizers");
    input.library = new Tokenizer(input.tokenizer, input.tokenizerConfig);
  }
  const session = await ort.InferenceSession.create(graph);
  return {
    manifest,
    release: () => session.release(),
    /**
     * A row has its cells by their column's name or number. Returns each row's values, for a sequence one token's
     * after another. Sequences are padded to `steps` or to the longest, whichever is more. `name` chooses one of several outputs.
     */
    async predict(rows, steps = 1, name) {
      const output = name === undefined ? manifest.output : outputs[name];
      const along = inputs.find(({ tensor }) => tensor.name === output.along);
      const feeds = Object.fromEntries(inputs.flatMap((input) => feedsOf(input, rows, steps)));
      const { data, dims } = (await session.run(feeds))[output.tensor.name];
      return rows.map((_, row) => {
        const size = sizeOf(dims.slice(1));
        const length = along ? Number(feeds[along.lengths.name].data[row]) * dims.at(-1) : size;
        return [...data.subarray(row * size, row * size + length)];
      });
    },
  };
}
