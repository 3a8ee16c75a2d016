// When a model's process asks to be replaced for its memory.
import { expect, onTestFinished, test, vi } from "vitest";
import { MemoryMonitor } from "../../../dist/api/serving/memory-monitor.js";

test.for<[string, number, number, number[], number]>([
  ["asks once when only short rows have followed a long one", 100, 200, [1000, 8, 8, 8, 8], 1],
  ["waits while long rows keep coming", 100, 200, [1000, 8, 600, 8, 900], 0],
  ["ignores little growth", 100, 120, [1000, 8, 8, 8], 0],
  ["ignores growth that is small beside the model", 2000, 2200, [1000, 8, 8, 8], 0],
  ["ignores a model with no sequences", 100, 200, [0, 0, 0, 0], 0],
])("it %s", ([, loadedMiB, laterMiB, lengths, expected]) => {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  const onExcess = vi.fn();
  let mebibytes = loadedMiB;
  const monitor = new MemoryMonitor(() => mebibytes * 2 ** 20, 2500, onExcess);
  mebibytes = laterMiB;
  for (const length of lengths) {
    monitor.record(length);
    monitor.finishCall();
    vi.advanceTimersByTime(1000);
  }
  expect(onExcess).toHaveBeenCalledTimes(expected);
});
