// Times a square matrix product through the compiler, and prints one JSON line for each precision of the device.
//   node bench/matmul.mjs [auto|webgpu|cpu] [SIDE]
import { assign, matmulNT, openDevice, Random, transpose, Variable } from "../dist/compute/index.js";

const [choice = "auto", sideText = "4096"] = process.argv.slice(2);
const side = Number(sideText);
const device = await openDevice(choice);
const random = new Random("matmul");
const [a, b] = [0, 1].map(() => Float32Array.from({ length: side * side }, () => random.normal()));

/** The operands are already in the type that is multiplied, as the peer's are. */
async function operand(values, precision) {
  const [source, stored] = ["f32", precision === "mixed" ? "f16" : "f32"].map(
    (type) => new Variable([side, side], type),
  );
  const copy = await device.compile([assign(stored, source)]);
  device.write(source, values);
  await copy.run();
  return stored;
}

async function milliseconds(program, repeats) {
  await device.finish();
  const began = performance.now();
  for (let i = 0; i < repeats; i++) await program.run();
  await device.finish();
  return (performance.now() - began) / repeats;
}

for (const precision of device.precisions) {
  const result = new Variable([side, side]);
  const product = matmulNT(await operand(a, precision), transpose(await operand(b, precision)));
  const program = await device.compile([assign(result, product)], precision);
  // An idle GPU takes a second or so of work to raise its clock.
  for (const began = performance.now(); performance.now() - began < 2000;) await milliseconds(program, 2);
  const repeats = Math.ceil(30 / (await milliseconds(program, 2)));
  const times = [];
  while (times.length < 5) times.push(await milliseconds(program, repeats));

  const lastRow = await device.read(result, side * (side - 1));
  const expected = (column) => a.subarray(-side).reduce((sum, value, k) => sum + value * b[k * side + column], 0);
  const error = Math.max(...lastRow.map((value, column) => Math.abs(value - expected(column)))) / Math.sqrt(side);
  if (!(error < (precision === "mixed" ? 5e-3 : 5e-5)))
    throw new Error(`the ${precision} product is wrong by ${error}`);
  const teraflops = (2 * side ** 3) / times.toSorted((x, y) => x - y)[2] / 1e9;
  console.log(JSON.stringify({ precision, teraflops, error, hardware: device.description }));
}
await device.close();
