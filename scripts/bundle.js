// After tsc, this does three things.
// 1. It replaces the modules that clients and brokers start from with one file each, that holds their imports. Node's
//    loader takes about 1 ms and 0.2 MB for a module, and a thousand processes each pay that.
// 2. It puts each development dependency that src/ imports inside the module that imports it, with its licence beside
//    the result. A program that only opens a database then installs no parser.
// 3. It keeps out of the package the declarations that no export leads to.
import { copyFileSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { basename, dirname, join, posix, relative, sep } from "node:path";
import { build } from "esbuild";

const root = join(import.meta.dirname, "..");
const [src, dist] = [join(root, "src"), join(root, "dist")];
const manifestIn = (folder) => JSON.parse(readFileSync(join(folder, "package.json"), "utf8"));
const { devDependencies, peerDependencies, exports } = manifestIn(root);
const inlined = Object.keys(devDependencies).filter((name) => !(name in peerDependencies));
const isInlined = (path) => inlined.some((name) => `${path}/`.startsWith(`${name}/`));

const entries = [
  "sqlite/client/open",
  "sqlite/client/local-link",
  "better-sqlite3",
  "node-sqlite",
  "sqlite/drivers/preload",
  "sqlite/broker/broker-main",
  "sqlite/broker/sql-main",
];

/** These stay modules of their own: they hold state or classes that must be one in a process, or find files by their place. */
const shared =
  /\/(core\/(errors|native-library)|queue\/histories|sqlite\/(driver|native|direct-mode|open-files)|transport\/broker-program|drivers\/quiet)\.js$/;

/** The folders of the packages whose code was bundled. */
const used = new Set();

function noteUse(path) {
  const [folder] = /^.*node_modules\/(@[^/]+\/)?[^/]+/.exec(path) ?? [];
  if (folder) used.add(join(root, folder));
}

/** `staysOut` picks the modules of ours that are imported as before. */
async function bundle(entry, staysOut, options = {}) {
  const home = dirname(join(src, entry));
  const resolve = ({ path, importer, resolveDir, kind }) => {
    if (!importer.startsWith(src + sep)) return undefined;
    if (!path.startsWith(".")) return isInlined(path) ? undefined : { path, external: true };
    const source = join(resolveDir, path);
    return staysOut(source, kind) ? { path: `./${relative(home, source)}`, external: true } : undefined;
  };
  const { metafile } = await build({
    absWorkingDir: root,
    entryPoints: [join(src, `${entry}.ts`)],
    outdir: dirname(join(dist, entry)),
    bundle: true,
    format: "esm",
    platform: "node",
    target: "node20",
    mainFields: ["module", "main"],
    metafile: true,
    logLevel: "warning",
    plugins: [{ name: "shared-modules", setup: ({ onResolve }) => onResolve({ filter: /./ }, resolve) }],
    ...options,
  });
  Object.keys(metafile.inputs).forEach(noteUse);
}

/** For a bundle with libraries in it. Names stay, so that a stack trace can be read. */
const withLibraries = {
  splitting: true,
  minifySyntax: true,
  minifyWhitespace: true,
  lineLimit: 200,
  // CommonJS libraries require() Node's own modules.
  banner: {
    js: 'import { createRequire as __createRequire } from "node:module";\nconst require = __createRequire(import.meta.url);',
  },
};

for (const entry of entries)
  await bundle(entry, (source, kind) => kind === "dynamic-import" || shared.test(source), {
    splitting: true,
  });

// Each language's parser is a chunk that loads when it is needed. The rest of what tsc wrote here is then unused.
rmSync(join(dist, "plan"), { recursive: true, force: true });
await bundle("plan/plan", (source) => !source.startsWith(join(src, "plan") + sep), withLibraries);

// Libraries' files that are read and not imported.
for (const [file, folder] of [
  ["@ruby/prism/src/prism.wasm", "plan"],
  ["uplot/dist/uPlot.min.css", "bench/page"],
  ["uplot/dist/uPlot.iife.min.js", "bench/page"],
]) {
  copyFileSync(join(root, "node_modules", file), join(dist, folder, basename(file)));
  noteUse(`node_modules/${file}`);
}

for (const path of readdirSync(src, { recursive: true })) {
  const entry = /^(?!plan[\\/])(.*)\.ts$/.exec(path)?.[1];
  if (!entry || entries.includes(entry)) continue;
  const imports = readFileSync(join(src, path), "utf8").matchAll(
    /(?:^import (?!type )[^;]*?|\bimport\()"([^"]+)"/gm,
  );
  if ([...imports].some(([, name]) => isInlined(name))) await bundle(entry, () => true, withLibraries);
}

const notices = [...used].sort().map((folder) => {
  const { name, version, license, author } = manifestIn(folder);
  const files = readdirSync(folder).filter((file) => /^(licen[cs]e|notice|copying|thirdparty)/i.test(file));
  // etc/licenses has the text of those that are published without theirs. With neither, the build fails.
  const paths = files.map((file) => join(folder, file));
  if (paths.length === 0) paths.push(join(root, "etc/licenses", `${name.replace("/", "+")}.txt`));
  const texts = paths.map((path) => readFileSync(path, "utf8").trim());
  const credit = author ? `, by ${author.name ?? author}` : "";
  return [`== ${name} ${version} (${license}${credit})`, ...texts].join("\n\n");
});
writeFileSync(join(dist, "THIRD-PARTY-LICENSES.txt"), `${notices.join("\n\n")}\n`);

const declarations = new Set(JSON.stringify(exports).match(/(?<=dist\/)[^"]*\.d\.c?ts/g));
for (const path of declarations)
  for (const [, stem] of readFileSync(join(dist, path), "utf8").matchAll(/"(\.\.?\/[^"]*)\.js"/g))
    declarations.add(posix.join(posix.dirname(path), `${stem}.d.ts`));
const kept = [...declarations].map((path) => `!/${path}\n`);
writeFileSync(join(dist, ".npmignore"), [".*\n*.d.ts\n", ...kept].join(""));
