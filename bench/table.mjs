// Times the hash table by HierarchicalKV's method, and prints one JSON line for each figure, in 2^30 keys a second.
//   node bench/table.mjs [auto|webgpu|cpu] [CAPACITY]
// An LRU table is filled with consecutive keys. Of a timed call's keys, 60% were just inserted and 40% are new, and all
// its inputs are on the device. After a warm-up, the better of two calls counts.
import { openDevice, range } from "../dist/compute/index.js";
import { bucketsFor, DeviceTable, KeyBatch, NONE, readWords } from "../dist/embedding/index.js";

const [choice = "auto", capacityText] = process.argv.slice(2);
const device = await openDevice(choice);
const isHardware = device.kind === "webgpu" && !device.found.isSoftware;
const capacity = Number(capacityText ?? (isHardware ? 2 ** 27 : 2 ** 21));
if (!Number.isInteger(Math.log2(capacity)) || capacity < 2 ** 14 || capacity > 2 ** 30)
  throw new Error(`expected a capacity that is a power of two from 2^14 to 2^30, found ${capacityText}`);

/** A key for each bucket, as 2^20 keys are at a capacity of 2^27. */
const count = Math.min(2 ** 20, bucketsFor(capacity));
const hits = Math.round(0.6 * count);
const samples = range(32).map((i) => Math.round((i * (count - 1)) / 31));
const words = new Uint32Array(2 * count);

function expectEqual(what, found, expected) {
  if (String(found) !== String(expected)) throw new Error(`${what}: expected ${expected}, found ${found}`);
}

/** Keys that fill the table have a high word of 0, and a timed call's new ones 1. */
function writeKeys(batch, place, length, low, high) {
  for (let i = 0; i < length; i++) {
    words[2 * i] = low + i;
    words[2 * i + 1] = high;
  }
  device.write(batch.keys, words.subarray(0, 2 * length), 2 * place);
}

async function measure(dim) {
  const buckets = bucketsFor(capacity);
  const table = await DeviceTable.create(device, { first: 0, count: buckets, total: buckets }, dim, "the table");
  const input = await KeyBatch.allocate(device, count, dim, "the input");
  const output = await KeyBatch.allocate(device, count, dim, "the output");
  const others = await KeyBatch.allocate(device, count, dim, "the warm-up");
  // Written once, so a key's value tells the place that it last had in the input.
  const values = new Float32Array(count * dim);
  for (let i = 0; i < values.length; i++) values[i] = 1 + (i % 16_777_213);
  device.write(input.values, values);
  const zeros = new Float32Array(dim);
  let [filled, clock] = [0, 0n];

  /**
   * While the host makes keys and checks results, a GPU lowers its clock, which takes seconds of work to raise. This
   * finds keys that the timed call lacks, so it leaves that none of its rows in a cache.
   */
  async function warmUp(milliseconds) {
    writeKeys(others, 0, count, filled - 2 * count, 0);
    others.begin(count);
    for (const began = performance.now(); isHardware && performance.now() - began < milliseconds;) {
      for (let i = 0; i < 10; i++) await table.find(others);
      await device.finish();
    }
  }

  async function insertLatest() {
    writeKeys(input, 0, count, filled - count, 0);
    input.begin(count, ++clock);
    await table.insertOrAssign(input, "clock");
  }

  /** Takes back what the last timed call did, and inserts until the load is within 0.001 of `load`. */
  async function fill(load) {
    if (filled > 0) {
      writeKeys(input, 0, count - hits, 0, 1);
      input.begin(count - hits);
      await table.erase(input);
      await insertLatest();
    }
    while (filled < load * capacity || (await table.size()) < (load - 0.001) * capacity) {
      if ((filled += count) > 2 * capacity + 64 * count) throw new Error(`the table does not fill to ${load}`);
      await insertLatest();
    }
  }

  async function seconds(call) {
    for (const batch of [input, output]) {
      writeKeys(batch, 0, hits, filled - hits, 0);
      writeKeys(batch, hits, count - hits, 0, 1);
    }
    for (const i of samples) device.write(output.values, zeros, i * dim);
    const [batch, before] = [call === "find" ? output : input, await table.size()];
    await warmUp(50);
    await device.finish();

    const began = performance.now();
    batch.begin(count, ++clock);
    await (call === "find" ? table.find(batch) : table[call](batch, "clock"));
    await device.finish();
    const elapsed = (performance.now() - began) / 1000;

    if (call === "insertAndEvict")
      expectEqual(
        "entries kept or evicted",
        (await table.size()) + (await table.evictedCount()),
        before + count - hits,
      );
    if (call !== "find") {
      output.begin(count);
      await table.find(output);
    }
    const [present, shift] = call === "find" ? [hits, count - hits] : [count, 0];
    const slots = await readWords(device, output.slots, 0, count);
    let found = 0;
    for (let i = 0; i < count; i++) if (slots[i] !== NONE) found++;
    expectEqual(`keys found after ${call}`, found, present);
    for (const i of samples) {
      const expected = i < present ? values.subarray((i + shift) * dim, (i + shift + 1) * dim) : zeros;
      expectEqual(`row ${i} after ${call}`, await device.read(output.values, i * dim, dim), expected);
    }
    return elapsed;
  }

  for (const load of [0.5, 0.75, 1]) {
    await fill(load);
    await warmUp(load === 0.5 ? 3000 : 500);
    for (const call of ["find", "insertOrAssign", "insertAndEvict"]) {
      const times = [];
      while (times.length < 3) times.push(await fill(load).then(() => seconds(call)));
      const rate = count / Math.min(...times.slice(1)) / 2 ** 30;
      console.log(JSON.stringify({ call, dim, load, rate, capacity, keys: count, hardware: device.description }));
    }
  }
  table.release();
  if (device.kind === "webgpu") device.release([input, output, others].flatMap(({ variables }) => variables));
  await device.finish();
}

try {
  for (const dim of [8, 32]) await measure(dim);
} finally {
  await device.close();
}
