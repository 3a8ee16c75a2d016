// Decodes and resizes a photo.

import { loadImageFile, type OpenImage, openImage } from "./image-file.js";
import { type Filter, type Fit, type Raster, resample } from "./resample.js";

type Shape = readonly [channels: number, height: number, width: number];

const fits = { crop: "cover", pad: "contain", stretch: "fill" } as const;

/** In sRGB, on white where it is transparent. */
function resizeWithSharp({ image }: OpenImage, [channels, height, width]: Shape, fit: Fit): Promise<Uint8Array> {
  return image
    .flatten({ background: "white" })
    .resize(width, height, { fit: fits[fit], background: "black", fastShrinkOnLoad: false })
    .toColourspace(channels === 1 ? "b-w" : "srgb")
    .raw()
    .toBuffer();
}

/** The whole image as Pillow's `convert` gives it: the stored colours, with no regard to alpha. */
async function decodeAsPillow({ image, header }: OpenImage, channels: number): Promise<Raster> {
  const isCmyk = header.space === "cmyk";
  if (isCmyk) image.pipelineColourspace("cmyk");
  const { data, info } = await image
    .removeAlpha()
    .toColourspace(isCmyk ? "cmyk" : "srgb")
    .raw()
    .toBuffer({ resolveWithObject: true });
  const { height, width } = info;
  if (!isCmyk && channels === 3) return { bytes: data, height, width, channels };

  const colour = (at: number, band: number): number =>
    isCmyk ? Math.round(((255 - data[4 * at + band]) * (255 - data[4 * at + 3])) / 255) : data[3 * at + band];
  const bytes = new Uint8Array(height * width * channels);
  for (let at = 0; at < height * width; at++) {
    // The luma of ITU-R BT.601, in 16 bits of fixed point.
    if (channels === 1)
      bytes[at] = (19595 * colour(at, 0) + 38470 * colour(at, 1) + 7471 * colour(at, 2) + 32768) >> 16;
    else for (let band = 0; band < 3; band++) bytes[3 * at + band] = colour(at, band);
  }
  return { bytes, height, width, channels };
}

/** The image as [channels, height, width]. `file` is a path or bytes. Throws CellError. */
export async function readPixels(
  file: string | Uint8Array,
  column: number,
  shape: Shape,
  { fit, resample: filter }: { fit: Fit; resample?: Filter },
): Promise<Uint8Array> {
  const [channels, height, width] = shape;
  const open = await openImage(await loadImageFile(file, column), column, filter !== undefined);
  const interleaved =
    filter === undefined
      ? await resizeWithSharp(open, shape, fit).catch(open.broken)
      : resample(await decodeAsPillow(open, channels).catch(open.broken), [height, width], filter, fit);

  const area = height * width;
  const planar = new Uint8Array(channels * area);
  for (let channel = 0; channel < channels; channel++) {
    for (let at = 0; at < area; at++) planar[channel * area + at] = interleaved[at * channels + channel];
  }
  return planar;
}
