import { expect, test } from "vitest";
import { fixture, load, refusal, reread, sequences, write, type Loaded } from "./support.js";

const atis = fixture("atis.conllu");

function tagged(train: string, words: string | number, tags: string | number, later?: string): Promise<Loaded> {
  const inputs = { words: { type: "text", column: words }, tags: { type: "class", sequence: true, column: tags } };
  return load({ format: "conll", train, test: later }, inputs);
}

async function sentences(text: string, words: string | number, tags: string | number): Promise<string[][]> {
  const path = write(text);
  return (await reread(await tagged(path, words, tags), path, ["words"], [String(words), String(tags)])).kept;
}

const universal = (...tokens: string[][]): string =>
  tokens.map(([id, form, upos]) => `${id}\t${form}\t_\t${upos}\t_\t_\t0\tdep\t_\t_\n`).join("");

test("a real treebank gives a tag for each word, by name or by number", async () => {
  const named = await tagged(atis, "form", "UPOS");
  const lengths = (name: string): number[] => sequences(named.train, name).map(({ length }) => length);
  expect(lengths("words")).toEqual([16, 15, 17, 5, 19, 13, 13, 9]);
  expect(lengths("tags")).toEqual(lengths("words"));
  expect((await tagged(atis, 1, 3)).digest).toBe(named.digest);
});

test("CoNLL-U's comments, multi-word tokens and empty nodes are not words", async () => {
  const first = universal(["1-2", "del", "_"], ["1", "de", "ADP"], ["2", "el", "DET"], ["2.1", "x", "X"]);
  const second = universal(["1", "#", "SYM"], ["2", "10 000", "NUM"]);
  expect(await sentences(`# newdoc\n\n# text = del\n${first}\n\n${second}`, "form", "upos")).toEqual([
    ["de el", "ADP DET"],
    ["# 10 000", "SYM NUM"],
  ]);
});

test.each([" ", "\t", "   "])("with %j between columns, # is a word if its line has a token's columns", async (gap) => {
  const tokens = (text: string): string => text.replaceAll(" ", gap);
  const text =
    tokens("-DOCSTART- -X- -X- O\r\n\r\n# # I-NP O\r\n5 CD I-NP B-SUM\r\n \r\n") +
    `# sent_id = 2\n# checked\n${tokens("#go NN I-NP O\n# # I-NP O")}`;
  expect(await sentences(text, 0, 3)).toEqual([
    ["# 5", "O B-SUM"],
    ["#go #", "O O"],
  ]);
});

test("a sentence may span the blocks in which a file is read, and prediction needs no tags", async () => {
  const loaded = await tagged(write(`${"a X\nb Y\n".repeat(50)}\n`.repeat(400)), 0, 1);
  expect(new Set(sequences(loaded.train, "tags").map(({ length }) => length))).toEqual(new Set([100]));
  expect(loaded.train.count).toBe(400);
  expect((await reread(loaded, write("b\n#\n\na\n"), ["words"])).values.words).toEqual([2, 0, 1]);
});

test("after training on CoNLL-U, a word on each line will do for prediction, and nothing less exact", async () => {
  const loaded = await tagged(write(universal(["1", "a", "X"], ["2", "b", "Y"])), "form", "upos");
  expect((await reread(loaded, write("b\n#\n\na\n"), ["words"])).values.words).toEqual([2, 0, 1]);
  const expected = `expected the training file's 10 columns, with "form" among them, found`;
  expect(await refusal(reread(loaded, write("1 b\n2 a\n"), ["words"]))).toContain(`${expected} 2 with no names`);
  expect(await refusal(reread(loaded, write("b\n"), ["words", "tags"]))).toContain(`${expected} 1 with no names`);
});

test("a fault is found on its token's own line", async () => {
  const train = write("a X\nb Y\n");
  expect(await refusal(tagged(train, 0, 1, write("a X\n\n# id = 2\na X\nb Z\n")))).toMatch(/line 5, column 1: .*"Z"/);
  expect(await refusal(tagged(write("a X\nb Y\n# Y Z\n"), 0, 1))).toMatch(/line 3: expected 2 columns.*found 3/);
  const joined = write(universal(["1", "a", "X"], ["1", "b", "Y"]));
  expect(await refusal(tagged(joined, 1, 3))).toMatch(/line 2: expected word 2 .*blank line/);
});
