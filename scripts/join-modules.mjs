// Joins the compiled modules that are always loaded together into the files of dist/chunks/, since Node takes far longer
// to load 600 small modules than 20 large ones. Each module's own file stays, and re-exports its part of a chunk: any
// path in dist/ can still be imported, and gives the one copy of that code.
import { readdirSync, readFileSync } from "node:fs";
import { isBuiltin } from "node:module";
import { join, posix, relative, resolve, sep } from "node:path";
import { rolldown } from "rolldown";
import { readJson, root } from "./tools.mjs";

const dist = join(root, "dist");
const manifest = readJson("package.json");
const dependencies = Object.keys(manifest.dependencies);
const nameOf = (module) => relative(dist, module).replaceAll(sep, "/");
const stemOf = (module) => nameOf(module).replace(/\.js$/, "");

/** Stands for the way from a chunk to dist/, until it is known where the chunk lies. */
const TO_DIST = "__TO_DIST__";

/** Code that has moved into a chunk still finds its workers and data from the place of its own module. */
const keepPlaces = {
  name: "keep-places",
  transform: (code, module) =>
    code.replaceAll("import.meta.url", `new URL("${TO_DIST}/${nameOf(module)}", import.meta.url).href`),
  renderChunk: (code, { fileName }) =>
    code.replaceAll(TO_DIST, posix.relative(`/${posix.dirname(fileName)}`, "/") || "."),
};

const open = (modules, options) =>
  rolldown({
    input: Object.fromEntries(modules.map((module) => [stemOf(module), module])),
    external: (specifier) =>
      isBuiltin(specifier) || dependencies.some((name) => specifier === name || specifier.startsWith(`${name}/`)),
    platform: "node",
    tsconfig: false,
    treeshake: false,
    ...options,
  });

/** Where a process or a thread begins: the package's entry points, and the modules that others name by URL. */
function entryPoints(modules) {
  const { bin, exports } = manifest;
  const published = [...Object.values(bin), ...Object.values(exports).flatMap((entry) => entry.default ?? [])];
  const started = modules.flatMap((module) =>
    [...readFileSync(module, "utf8").matchAll(/new URL\("([^"]+\.js)"/g)].map(([, path]) =>
      resolve(module, "..", path),
    ),
  );
  return [...new Set([...published.map((path) => join(root, path)), ...started])];
}

/**
 * Names a chunk for each module. Those that the same entry points and dynamic imports reach share one. An entry point
 * is in none, since importing it may start a program.
 */
async function findChunks(modules) {
  const entries = entryPoints(modules);
  const { output } = await (await open(entries)).generate();
  return new Map(
    output.flatMap(({ moduleIds }) => {
      const members = moduleIds.filter((module) => modules.includes(module) && !entries.includes(module));
      return members.map((module) => [module, stemOf(members.at(-1)).replaceAll("/", "-")]);
    }),
  );
}

export async function joinModules() {
  const modules = readdirSync(dist, { recursive: true })
    .filter((path) => path.endsWith(".js"))
    .map((path) => join(dist, path))
    .sort();
  const chunkOf = await findChunks(modules);
  const bundle = await open(modules, { plugins: [keepPlaces], preserveEntrySignatures: "allow-extension" });
  await bundle.write({
    dir: dist,
    chunkFileNames: "chunks/[name].js",
    keepNames: true,
    minifyInternalExports: false,
    codeSplitting: {
      includeDependenciesRecursively: false,
      groups: [{ debugName: "chunks", name: (module) => chunkOf.get(module) }],
    },
  });
}
