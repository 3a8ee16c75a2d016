import { cpSync, mkdirSync, mkdtempSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import sharp from "sharp";
import { expect, test } from "vitest";
import { inputSchema, specOf } from "../../dist/data/index.js";
import { fixture, folder, load, plain, refusal, reread, write } from "./support.js";

const photo = (name: string): string => fixture(`written/photos/${name}`);

async function pixels(path: string, options: object): Promise<number[]> {
  return plain((await load({ format: "images", train: path }, { image: { type: "image", ...options } })).train).image;
}

/** For each channel, the middles of the four quarters of a photo that is read at 16 by 32. */
async function quarters(name: string, channels = 3): Promise<number[]> {
  const values = await pixels(photo(name), { size: [16, 32], channels });
  expect(values).toHaveLength(channels * 512);
  return values.filter((_, at) => at % 16 === 8 && (at >> 5) % 8 === 4);
}

const near = (values: number[], by = 4): unknown[] =>
  values.map((value) => expect.toSatisfy((found: number) => Math.abs(found - value) <= by, `near ${value}`) as unknown);

/** A folder with a copy of a photo, or a text, at each path. */
function album(files: Record<string, string>): string {
  const root = mkdtempSync(join(folder, "album"));
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(root, name)), { recursive: true });
    if (/^[\w-]+\.(png|jpg)$/.test(content)) cpSync(photo(content), join(root, name));
    else writeFileSync(join(root, name), content);
  }
  return root;
}

const flag = [255, 0, 0, 255, 0, 255, 0, 255, 0, 0, 255, 255];
const greys = [0, 64, 128, 255];

test.each([
  "flag.png",
  "flag.jpg",
  "flag.webp",
  "progressive.jpg",
  "palette.png",
  "alpha.png",
  "palette-alpha.png",
  ...[2, 3, 4, 5, 6, 7, 8].map((orientation) => `orientation-${orientation}.jpg`),
])("%s is the same upright flag, with a plane for each colour", async (name) => {
  expect(await quarters(name)).toEqual(near(flag));
});

test("CMYK inks give the flag's colours, as far as print can", async () => {
  const found = await quarters("cmyk.jpg");
  const colours = [0, 1, 2].map((quarter) => [0, 4, 8].map((plane) => found[plane + quarter]));
  expect(colours.map((colour) => colour.indexOf(Math.max(...colour)))).toEqual([0, 1, 2]);
  expect([found[3], found[7], found[11]]).toEqual(near([255, 255, 255]));
});

test.each(["grey.png", "grey.jpg", "grey-16.png", "grey-alpha.png"])("%s keeps its greys", async (name) => {
  expect(await quarters(name, 1)).toEqual(near(greys, 1));
  expect(await quarters(name, 3)).toEqual(near([...greys, ...greys, ...greys], 1));
});

test("colours become the greys of their luminance", async () => {
  expect(await quarters("alpha.png", 1)).toEqual(near([127, 220, 76, 255]));
});

test("shrinking averages", async () => {
  const values = await pixels(photo("stripes.png"), { size: 11, channels: 1 });
  expect(values.slice(3, 8)).toEqual(near(Array(5).fill(127)));
});

test.each([
  ["crop", [0, 0, 0, 0, 128, 128, 128, 128]],
  ["stretch", [0, 0, 0, 0, 128, 128, 128, 128]],
  ["pad", [0, 0, 0, 0, 128, 128, 0, 0]],
])("fit: %s", async (fit, leftEdge) => {
  const values = await pixels(photo("grey.png"), { size: 32, channels: 1, fit });
  expect(values.filter((_, at) => at % 128 === 64)).toEqual(near(leftEdge, 12));
});

test.each(["crop", "pad"])("fit: %s places a photo alike with and without resample", async (fit) => {
  // Red counts columns and green rows, so a shift by one pixel of the result would change them by 4 or more.
  const ramps = Uint8Array.from({ length: 120 * 200 * 3 }, (_, at) => [(at / 3) % 200, at / 600, 255][at % 3]);
  const path = join(folder, "ramps.png");
  await sharp(ramps, { raw: { height: 120, width: 200, channels: 3 } }).toFile(path);
  for (const size of [[13, 31], [31, 13], [20, 21], 25]) {
    const expected = await pixels(path, { size, fit });
    expect(await pixels(path, { size, fit, resample: "lanczos" })).toEqual(near(expected, 2));
  }
});

test("crop keeps the centre, and stretch keeps all", async () => {
  const middle = async (fit: string): Promise<number[]> =>
    (await pixels(photo("stripes.png"), { size: [99, 9], channels: 1, fit })).slice(3, 6);
  expect(await middle("crop")).toEqual([0, 255, 0]);
  expect(await middle("stretch")).toEqual(near([127, 127, 127]));
});

test("each class has a folder, and files come in one order", async () => {
  const train = album({
    "b/9.PNG": "grey.png",
    "b/10.png": "grey.png",
    "Z/deep/1.jpeg": "flag.jpg",
    "e\u0301/1.png": "flag.png",
    "b/._9.PNG": "",
    "b/Thumbs.db": "",
    ".cache/1.png": "",
  });
  const loaded = await load(
    { format: "images", train },
    { image: { type: "image", size: 2 }, label: { type: "class" } },
  );
  expect(loaded.encoding.label).toMatchObject({ classes: ["Z", "b", "\u00e9"] });
  expect(loaded.notes).toEqual([`${train}: skipped 3 hidden or not images, such as ${join("b", "Thumbs.db")}`]);
  const again = await reread(loaded, train, ["image"], ["file"]);
  expect(again.kept.flat()).toEqual(["Z/deep/1.jpeg", "b/10.png", "b/9.PNG", "\u00e9/1.png"]);

  const flat = album({ "new.png": "flag.png" });
  expect((await reread(loaded, flat, ["image"])).values.image).toEqual(again.values.image.slice(-12));
  expect(await refusal(reread(loaded, flat, ["image", "label"]))).toContain(
    'new.png, column "label": expected a class of the training data',
  );
});

test("a pattern's matches have the classes of their folders, and a loose photo among class folders has none", async () => {
  const root = album({ "a/1.png": "flag.png", "b/1.png": "grey.png", "b/2.png": "grey.png" });
  const labels = async (train: string) =>
    plain((await load({ format: "images", dir: root, train }, { label: { type: "class" } })).train).label;
  for (const train of [".", "*", "*/*.png", "**"]) expect(await labels(train)).toEqual([0, 1, 1]);
  cpSync(photo("flag.png"), join(root, "loose.png"));
  expect(await refusal(labels("."))).toContain('loose.png, column "label": expected a label');
});

test("a column of paths starts at its own file, and a broken photo is a bad row", async () => {
  const root = album({
    "a/list.csv": "path,y\nin\\1.png,1\nbroken.png,2\nabsent.png,3\n,4\n",
    "a/in/1.png": "grey.png",
    "a/broken.png": "<html>",
    "b/list.csv": "y,path\n5,in/1.png\n",
    "b/in/1.png": "stripes.png",
  });
  const image = { type: "image", column: "path", channels: 1 };
  // Rows this large are fetched a few at a time.
  const inputs = { small: { ...image, size: 4 }, large: { ...image, size: [2048, 2048] }, y: { type: "dense" } };
  const { train, badRows } = await load({ format: "csv", dir: root, train: "*/list.csv", maxBadRows: 3 }, inputs);
  expect(train.values.y).toEqual(Float32Array.of(1, 5));
  const direct = ["grey.png", "stripes.png"].map((name) => pixels(photo(name), { size: 4, channels: 1 }));
  expect([...(train.values.small as Uint8Array)]).toEqual((await Promise.all(direct)).flat());
  expect(badRows).toEqual([
    expect.stringMatching(/line 3, column "path": expected an image.*broken\.png/),
    expect.stringMatching(/line 4, .*absent\.png: no such file/),
    expect.stringMatching(/line 5, .*expected the path of a file, found an empty cell/),
  ]);
});

test.each([
  [photo("vast.png"), "expected at most 134217728 pixels, found 16384 × 8193"],
  [photo("flag.bmp"), "unsupported image format"],
  [write(readFileSync(photo("noise.jpg")).subarray(0, -300), ".jpg"), "cannot be read"],
  [write(readFileSync(photo("flag.png")).subarray(0, -30), ".png"), "cannot be read"],
  [write("", ".png"), "an empty file"],
  [album({ "notes.txt": "" }), "the folder has no images"],
])("refusal %#", async (path, message) => {
  const found = await refusal(pixels(path, { size: 8 }));
  expect(found).toContain(path);
  expect(found).toContain(message);
});

test("a link that leads in a circle is refused", async () => {
  const root = album({ "a/1.png": "flag.png" });
  symlinkSync(root, join(root, "a", "back"), "junction");
  expect(await refusal(pixels(root, { size: 1 }))).toContain("a link leads in a circle");
});

test("the model sees bytes to divide and normalize", async () => {
  const image = { type: "image", size: [2, 5], mean: [0.1, 0.2, 0.3], deviation: 0.5 };
  const { spec, encoding, train } = await load({ format: "random", rows: 2 }, { image });
  expect(specOf(spec.inputs.image, encoding.image)).toEqual({
    type: "dense",
    shape: [3, 2, 5],
    dtype: "uint8",
    divideBy: 255,
    normalize: { mean: [0.1, 0.2, 0.3], deviation: [0.5, 0.5, 0.5] },
  });
  expect(train.values.image).toHaveLength(60);
  for (const wrong of [{ channels: 1 }, { mean: 127 }, { size: 4096 }]) {
    expect(inputSchema.safeParse({ ...image, ...wrong }).success).toBe(false);
  }
});
