// Replacing files and folders: wrong places, permissions, and renames that Windows refuses.
import { chmodSync, chownSync, promises, readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { syncBuiltinESMExports } from "node:module";
import { join } from "node:path";
import { afterEach, describe, expect, test, vi } from "vitest";
import { replaceFile, replaceFolder, UsageError } from "../../dist/files/index.js";
import { scratchFolder } from "../support/scratch.js";

test.for([
  ["no folder", "absent/model"],
  ["a file for a folder", "plain/model"],
  ["too long a name", "x".repeat(300)],
])("a path with %s is the user's fault, and is named as it was given", async ([, name]) => {
  const file = join(scratchFolder({ plain: "" }), name);
  const replacing = replaceFile(file, (handle) => handle.writeFile("new"));
  await expect(replacing).rejects.toThrow(UsageError);
  await expect(replacing).rejects.toThrow(`${file}: `);
});

const modeOf = (path: string) => statSync(path).mode & 0o7777;
const writeNew = (handle: promises.FileHandle) => handle.writeFile("new");

describe.skipIf(process.platform === "win32")("permissions", () => {
  test.for([0o600, 0o640, 0o666, 0o400, 0o755])(
    "a file keeps its mode, and its draft is no more open (%i)",
    async (mode) => {
      const file = join(scratchFolder({ file: "old" }), "file");
      chmodSync(file, mode);
      await replaceFile(file, async (handle) => {
        expect(modeOf(`${file}.partial`) & ~(mode & 0o700)).toBe(0);
        await writeNew(handle);
      });
      expect([modeOf(file), readFileSync(file, "utf8")]).toEqual([mode, "new"]);
    },
  );

  test("a new file has the mode that the umask gives", async () => {
    const folder = scratchFolder({ other: "" });
    await replaceFile(join(folder, "file"), writeNew);
    expect(modeOf(join(folder, "file"))).toBe(modeOf(join(folder, "other")));
  });

  test.runIf(process.getuid?.() === 0)("a file keeps its owner and group", async () => {
    const file = join(scratchFolder({ file: "old" }), "file");
    chownSync(file, 1234, 5678);
    await replaceFile(file, writeNew);
    expect(statSync(file)).toMatchObject({ uid: 1234, gid: 5678 });
  });

  test.runIf(process.getuid?.() === 0)("a group that cannot be kept does not pass its rights to another", async () => {
    const folder = scratchFolder({ file: "old" });
    const file = join(folder, "file");
    chownSync(folder, 1234, 0);
    chownSync(file, 1234, 5678);
    chmodSync(file, 0o664);
    process.seteuid!(1234);
    await replaceFile(file, writeNew).finally(() => process.seteuid!(0));
    expect(modeOf(file)).toBe(0o644);
  });

  test("a folder and its files keep their modes, and no one else can reach the draft", async () => {
    const folder = join(scratchFolder({ "folder/file": "old" }), "folder");
    chmodSync(folder, 0o1750);
    chmodSync(join(folder, "file"), 0o600);
    await replaceFolder(folder, async (draft) => {
      expect(modeOf(join(draft, ".."))).toBe(0o700);
      writeFileSync(join(draft, "file"), "new");
    });
    expect([modeOf(folder), modeOf(join(folder, "file"))]).toEqual([0o1750, 0o600]);
  });
});

describe("a rename that is refused", () => {
  const { platform } = process;
  afterEach(() => {
    Object.defineProperty(process, "platform", { value: platform });
    vi.restoreAllMocks();
    syncBuiltinESMExports();
  });

  /** Of each `times` + 1 renames, only the last is let through. */
  function refuse(system: string, times: number) {
    Object.defineProperty(process, "platform", { value: system });
    const { rename } = promises;
    let calls = 0;
    const spy = vi.spyOn(promises, "rename").mockImplementation(async (from, to) => {
      if (++calls % (times + 1) === 0) return rename(from, to);
      throw Object.assign(new Error("in use"), { code: ["EPERM", "EACCES", "EBUSY"][calls % 3] });
    });
    syncBuiltinESMExports();
    return spy;
  }

  test("is tried again on Windows, for files and folders", async () => {
    const root = scratchFolder({ file: "old", "folder/old": "" });
    refuse("win32", 3);
    await replaceFile(join(root, "file"), writeNew);
    await replaceFolder(join(root, "folder"), async (draft) => writeFileSync(join(draft, "new"), ""));
    expect([readFileSync(join(root, "file"), "utf8"), readdirSync(join(root, "folder"))]).toEqual(["new", ["new"]]);
  });

  test("is not tried again by a writer that has been deposed meanwhile", async () => {
    const file = join(scratchFolder({ file: "old" }), "file");
    const renames = refuse("win32", 2);
    const check = () => {
      if (renames.mock.calls.length === 2) throw new Error("deposed");
    };
    await expect(replaceFile(file, writeNew, { tag: "a", check })).rejects.toThrow("deposed");
    expect(readFileSync(file, "utf8")).toBe("old");
  });

  test.for([
    ["win32", 4],
    ["linux", 1],
  ] as const)("is given up on %s, and leaves the old file", async ([system, tries]) => {
    const root = scratchFolder({ file: "old" });
    const renames = refuse(system, Infinity);
    vi.spyOn(performance, "now").mockImplementation(() => 3000 * renames.mock.calls.length);
    await expect(replaceFile(join(root, "file"), writeNew)).rejects.toThrow("in use");
    expect(renames).toHaveBeenCalledTimes(tries);
    expect([readdirSync(root), readFileSync(join(root, "file"), "utf8")]).toEqual([["file"], "old"]);
  });
});
