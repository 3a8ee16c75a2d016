// Photos and masks beside the bytes that Pillow gives for the same files.

import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { describeWithPytorch } from "../support/programs.js";
import { folder, load } from "./support.js";

const photos = ["RGB.png", "RGBA.png", "L.png", "LA.png", "P.png", "1.png", "tall.png", "profile.png", "RGB.webp"];
photos.push("RGB.jpg", "L.jpg", "CMYK.jpg", "full.jpg", "progressive.jpg", "turned.jpg", "RGB.tiff");
/** Pillow's mode, and the bits of a pixel. */
const masks = ["1-1", "L-8", "LA-8", "RGB-8", "I-16", "P-1", "P-2", "P-4", "P-8"].map((kind) => `${kind}.png`);
const filters = ["lanczos", "bilinear", "bicubic", "nearest"];
/** Channels, height and width. The photos are 45 by 62. */
const shapes = [
  [3, 16, 16],
  [3, 45, 62],
  [3, 101, 7],
  [1, 30, 93],
];

const SCRIPT = `
import json, os, sys, numpy as np
from PIL import Image, ImageCms, ImageOps
os.chdir(sys.argv[1])
photos, masks, filters, shapes = json.loads(sys.argv[2])
random = np.random.default_rng(1)
noise = lambda *shape: Image.fromarray(random.integers(0, 256, shape, dtype=np.uint8))
turned = Image.Exif()
turned[274] = 6
# Exchanging the red and blue primaries makes a profile that shows if it is applied.
profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
profile = profile.replace(b"rXYZ", b"____").replace(b"bXYZ", b"rXYZ").replace(b"____", b"bXYZ")
options = {"full": {"subsampling": 0}, "progressive": {"progressive": True}, "turned": {"exif": turned},
           "profile": {"icc_profile": profile}, "P": {"transparency": 3}}
for name in photos:
    kind = name.split(".")[0]
    image = noise(450, 4, 4) if kind == "tall" else noise(45, 62, 4)
    if kind == "CMYK": image = Image.frombytes(kind, image.size, image.tobytes())
    elif kind == "P": image = image.convert("RGB").quantize()
    else: image = image.convert(kind if kind in Image.MODES else "RGB")
    image.save(name, **options.get(kind, {}))
    for filter in filters:
        for channels, height, width in shapes:
            image = ImageOps.exif_transpose(Image.open(name)).convert("RGB" if channels == 3 else "L")
            resized = np.atleast_3d(image.resize((width, height), Image.Resampling[filter.upper()]))
            resized.transpose(2, 0, 1).tofile(f"{name}-{filter}-{height}.bytes")
for name in masks:
    mode, bits = name.split(".")[0].split("-")
    values = random.integers(0, min(2 ** int(bits), 200), (45, 62))
    image = Image.fromarray(values.astype({"1": bool, "I": np.uint16}.get(mode, np.uint8)))
    # Classes may share a colour, and one may be transparent.
    if mode == "P": image.putpalette([200, 10, 50] * 2 ** int(bits))
    elif mode != "I": image = image.convert(mode)
    image.save(name, **({"bits": int(bits), "transparency": 1} if mode == "P" else {}))
    for _, height, width in shapes:
        classes = np.atleast_3d(Image.open(name))[..., 0].astype(np.uint8)
        np.array(Image.fromarray(classes).resize((width, height), Image.Resampling.NEAREST)).tofile(f"{name}-{height}.bytes")
`;

describeWithPytorch("Pillow", () => {
  beforeAll(() => {
    execFileSync(process.env.SCULL_TEST_PYTORCH!, [
      "-c",
      SCRIPT,
      folder,
      JSON.stringify([photos, masks, filters, shapes]),
    ]);
  });

  test.each(photos)("%s has its bytes, by every filter", async (name) => {
    for (const resample of filters) {
      for (const [channels, ...size] of shapes) {
        const image = { type: "image", size, channels, fit: "stretch", resample };
        const { train } = await load({ format: "images", train: join(folder, name) }, { image });
        const expected = readFileSync(join(folder, `${name}-${resample}-${size[0]}.bytes`));
        const found = train.values.image as Uint8Array;
        const wrong = expected.filter((value, at) => value !== found[at]).length;
        expect([resample, size, found.length, wrong]).toEqual([resample, size, expected.length, 0]);
      }
    }
  });

  test.each(masks)("the mask %s has its classes", async (name) => {
    for (const [, ...size] of shapes) {
      const image = { type: "mask", size, classes: 200, fit: "stretch" };
      const { train } = await load({ format: "images", train: join(folder, name) }, { image });
      const expected = readFileSync(join(folder, `${name}-${size[0]}.bytes`));
      expect(Array.from(train.values.image as Uint8Array, (code) => code - 1)).toEqual([...expected]);
    }
  });
});
