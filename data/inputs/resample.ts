// Resizes bytes as Pillow does, to the last bit, since pretrained models have seen its pixels.

export type Filter = "lanczos" | "bilinear" | "bicubic" | "nearest";
export type Fit = "crop" | "pad" | "stretch";

/** `bytes` is [height, width, channels]. */
export interface Raster {
  readonly bytes: Uint8Array;
  readonly height: number;
  readonly width: number;
  readonly channels: number;
}

/** The pixels of a line that make one pixel of the result: weights in fixed point, from the pixel `first` on. */
interface Taps {
  readonly first: number;
  readonly weights: Int32Array;
}

const FRACTION_BITS = 22;
const ONE = 2 ** FRACTION_BITS;

const sinc = (x: number): number => (x === 0 ? 1 : Math.sin(Math.PI * x) / (Math.PI * x));

/** Each weight is a function of the distance, and is 0 from `radius` on. The cubic is Keys's, with a = −½. */
const kernels = {
  lanczos: { radius: 3, weight: (x: number): number => (x < 3 ? sinc(x) * sinc(x / 3) : 0) },
  bilinear: { radius: 1, weight: (x: number): number => Math.max(0, 1 - x) },
  bicubic: {
    radius: 2,
    weight: (x: number): number =>
      x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0,
  },
};

/** The taps of the pixels `start` up to `end` of a line that is resized from `from` pixels to `to`. */
function tapsOf(filter: Filter, from: number, to: number, start: number, end: number): Taps[] {
  const step = from / to;
  const taps: Taps[] = [];
  if (filter === "nearest") {
    const weights = Int32Array.of(ONE);
    // Pillow adds up its steps, and their rounding decides which pixel a centre on a border takes.
    for (let at = 0, centre = step / 2; at < end; at++, centre += step)
      if (at >= start) taps.push({ first: Math.min(Math.floor(centre), from - 1), weights });
    return taps;
  }
  const { radius, weight } = kernels[filter];
  // A wider kernel averages what shrinking would otherwise skip.
  const widening = Math.max(step, 1);
  for (let at = start; at < end; at++) {
    const centre = (at + 0.5) * step;
    const first = Math.max(0, Math.floor(centre - radius * widening + 0.5));
    const length = Math.min(from, Math.floor(centre + radius * widening + 0.5)) - first;
    const exact = Array.from({ length }, (_, i) => weight(Math.abs((first + i - centre + 0.5) * (1 / widening))));
    const total = exact.reduce((sum, one) => sum + one);
    const weights = Int32Array.from(exact, (one) => Math.sign(one) * Math.floor((Math.abs(one) / total) * ONE + 0.5));
    taps.push({ first, weights });
  }
  return taps;
}

/** Resizes the middle axis of [lines, length, inner] bytes, and rounds to bytes again. */
function applyTaps(bytes: Uint8Array, lines: number, inner: number, taps: readonly Taps[]): Uint8Array {
  const result = new Uint8ClampedArray(lines * taps.length * inner);
  const lineBytes = bytes.length / lines;
  for (let line = 0, to = 0; line < lines; line++) {
    for (const { first, weights } of taps) {
      const from = line * lineBytes + first * inner;
      for (let j = 0; j < inner; j++) {
        let sum = ONE / 2;
        for (let i = 0; i < weights.length; i++) sum = (sum + Math.imul(weights[i], bytes[from + i * inner + j])) | 0;
        result[to++] = sum >> FRACTION_BITS;
      }
    }
  }
  return new Uint8Array(result.buffer);
}

/** The image as [height, width, channels]. Crops and bars lie where sharp puts them, and bars are zeros. */
export function resample(image: Raster, [height, width]: readonly number[], filter: Filter, fit: Fit): Uint8Array {
  const { channels } = image;
  const scale = Math[fit === "crop" ? "max" : "min"](height / image.height, width / image.width);
  const [rows, columns] = [
    [image.height, height],
    [image.width, width],
  ].map(([from, side]) => {
    const to = fit === "stretch" ? side : Math.max(1, Math.round(from * scale));
    const start = Math.max(0, Math.ceil((to - side) / 2));
    return tapsOf(filter, from, to, start, start + Math.min(to, side));
  });

  // The order of the two passes shows in the rounding. Pillow shrinks a very tall image's height first.
  const isTall = image.height > 100 * image.width && rows.length < image.height;
  const across = (bytes: Uint8Array, lines: number): Uint8Array => applyTaps(bytes, lines, channels, columns);
  const down = (bytes: Uint8Array, length: number): Uint8Array => applyTaps(bytes, 1, length * channels, rows);
  const resized = isTall
    ? across(down(image.bytes, image.width), rows.length)
    : down(across(image.bytes, image.height), columns.length);

  const result = new Uint8Array(height * width * channels);
  const top = (height - rows.length) >> 1;
  const left = (width - columns.length) >> 1;
  const rowBytes = columns.length * channels;
  for (let row = 0; row < rows.length; row++)
    result.set(resized.subarray(row * rowBytes, (row + 1) * rowBytes), ((top + row) * width + left) * channels);
  return result;
}
