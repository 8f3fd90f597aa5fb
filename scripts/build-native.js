// Puts the native library in native/build and in the Python package. `npm install` runs it, so it uses only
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

const files = ["queue", "sync", "extension", "node"].flatMap((folder) =>
  readdirSync(join(native, folder)).map((name) => join(native, folder, name)),
);
export const sources = files.filter((file) => file.endsWith(".c"));
export const language = ["-std=gnu11", "-D_GNU_SOURCE", "-D_FILE_OFFSET_BITS=64"];
export const warnings = ["-Wall", "-Wextra", "-Wshadow", "-Wconversion", "-Wmissing-prototypes", "-Werror"];

export const builtAt = (file) => statSync(file, { throwIfNoEntry: false })?.mtimeMs ?? 0;
export const changedAt = () => Math.max(...files.map(builtAt));

/** `compiler` is a command and its first arguments. A program that has the old library open keeps it. */
export function compile(
  output,
  { compiler = process.env.CC || "cc", flags = [], system = process.platform } = {},
) {
  const [command, ...first] = Array.isArray(compiler) ? compiler : compiler.trim().split(/\s+/);
  const linking = system === "darwin" ? ["-undefined", "dynamic_lookup"] : ["-Wl,-z,nodelete", "-ldl"];
  const common = ["-O2", "-shared", "-fPIC", "-fvisibility=hidden", "-pthread", ...language];
  replace(output, (partial) =>
    execFileSync(command, [...first, ...common, ...flags, ...sources, ...linking, "-o", partial], {
      stdio: ["ignore", "inherit", "inherit"],
    }),
  );
}

function replace(file, write) {
  const partial = `${file}.${process.pid}`;
  mkdirSync(dirname(file), { recursive: true });
  write(partial);
  renameSync(partial, file);
}

function build(strict) {
  const output = join(native, "build", "fairgate.so");
  const libc = process.report.getReport().header.glibcVersionRuntime ? "glibc" : "musl";
  const prebuilt = join(native, "prebuilt", `${process.platform}-${process.arch}-${libc}`, "fairgate.so");
  // Only a checkout has sources that may be newer than its prebuilt libraries.
  if (existsSync(prebuilt) && !existsSync(join(root, "src")))
    replace(output, (to) => copyFileSync(prebuilt, to));
  else if (strict || changedAt() >= builtAt(output)) compile(output, { flags: strict ? warnings : [] });
  replace(join(root, "python", "fairgate", "fairgate.so"), (to) => copyFileSync(output, to));
}

const [, script = ""] = process.argv;
if (existsSync(script) && realpathSync(script) === realpathSync(fileURLToPath(import.meta.url))) {
  const strict = process.argv.includes("--strict");
  try {
    build(strict);
  } catch (error) {
    console.error(
      `fairgate: the native library was not built (${error.code === "ENOENT" ? "there is no C compiler" : error.message.split("\n", 1)[0].slice(0, 80)}). ` +
        "SQLite's writers will get no fair queue. Install a C compiler, and run: npm rebuild fairgate",
    );
    if (strict) process.exitCode = 1;
  }
}
