// Puts the native libraries in native/build and in the Python package. `npm install` runs it, so it uses only
// Node's own modules. With --strict, warnings are errors and so is a failure. Without it, an install goes on,
// and the drop-ins run in direct mode.
import { execFileSync } from "node:child_process";
import {
  copyFileSync,
  existsSync,
  mkdirSync,
  readdirSync,
  realpathSync,
  renameSync,
  statSync,
} from "node:fs";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";

const root = join(dirname(fileURLToPath(import.meta.url)), "..");
export const native = join(root, "native");

const filesIn = (folder) => (existsSync(folder) ? readdirSync(folder).map((name) => join(folder, name)) : []);
const files = ["queue", "sync", "extension", "run", "node"].flatMap((name) => filesIn(join(native, name)));
/** Those of the main library, and the flags that build.sh gives them, for the tests' own builds. */
export const sources = files.filter((file) => file.endsWith(".c"));
export const language = ["-std=gnu11", "-D_GNU_SOURCE", "-D_FILE_OFFSET_BITS=64"];
export const warnings = ["-Wall", "-Wextra", "-Wshadow", "-Wconversion", "-Wmissing-prototypes", "-Werror"];

const timeOf = (file) => statSync(file, { throwIfNoEntry: false })?.mtimeMs ?? 0;
export const builtAt = (folder) => timeOf(join(folder, "fairgate.so"));
export const changedAt = () =>
  Math.max(...[...files, ...filesIn(join(native, "preload")), join(native, "build.sh")].map(timeOf));

export function compile(folder, flags, variables = {}) {
  execFileSync("sh", [join(native, "build.sh"), folder, ...flags], {
    env: { ...process.env, ...variables },
    stdio: ["ignore", "inherit", "inherit"],
  });
}

/** A program that has an old library open keeps it. */
function copyLibraries(from, to) {
  for (const file of [...filesIn(join(from, "preload")), join(from, "fairgate.so")]) {
    const copy = join(to, file.slice(from.length));
    mkdirSync(dirname(copy), { recursive: true });
    copyFileSync(file, `${copy}.${process.pid}`);
    renameSync(`${copy}.${process.pid}`, copy);
  }
}

function build(strict) {
  const output = join(native, "build");
  const libc = process.report.getReport().header.glibcVersionRuntime ? "glibc" : "musl";
  const prebuilt = join(native, "prebuilt", `${process.platform}-${process.arch}-${libc}`);
  // Only a checkout has sources that may be newer than its prebuilt libraries.
  if (builtAt(prebuilt) && !existsSync(join(root, "src"))) copyLibraries(prebuilt, output);
  else if (strict || changedAt() >= builtAt(output)) compile(output, strict ? warnings : []);
  copyLibraries(output, join(root, "python", "fairgate"));
}

const [, script = ""] = process.argv;
if (existsSync(script) && realpathSync(script) === realpathSync(fileURLToPath(import.meta.url))) {
  const strict = process.argv.includes("--strict");
  try {
    build(strict);
  } catch (error) {
    const why =
      error.status === 127 ? "there is no C compiler" : error.message.split("\n", 1)[0].slice(0, 80);
    console.error(
      `fairgate: the native library was not built (${why}). ` +
        "SQLite's writers will get no fair queue. Install a C compiler, and run: npm rebuild fairgate",
    );
    if (strict) process.exitCode = 1;
  }
}
