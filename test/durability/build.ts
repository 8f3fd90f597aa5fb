import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { existsSync, mkdirSync, readdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { language, sources } from "../../scripts/build-native.js";
import { root } from "../support/processes.js";
import { scratchFolder } from "../support/scratch.js";

export const programs = join(root, "test/durability/programs");

const strict = ["-O1", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror"];

/** Compiles once for each state of the folders that hold `files`, since several tests need each program. */
function built(name: string, files: string[], flags: string[], copyOf = (file: string) => file) {
  const hash = createHash("sha256").update(readFileSync(new URL(import.meta.url)));
  for (const folder of new Set(files.map(dirname))) {
    for (const file of readdirSync(folder)) hash.update(readFileSync(join(folder, file)));
  }
  const output = join(root, "native/build/durability", hash.digest("hex").slice(0, 12), name);
  if (existsSync(output)) return output;
  mkdirSync(dirname(output), { recursive: true });
  // A sanitizer's runtime, preloaded for the library under test, would report the compiler's own leaks.
  const env = { ...process.env, LD_PRELOAD: undefined };
  execFileSync("cc", [...files.map(copyOf), ...flags, "-o", `${output}.${process.pid}`], { env });
  renameSync(`${output}.${process.pid}`, output);
  return output;
}

export const worker = () => built("worker", [join(programs, "worker.c")], [...strict, "-lsqlite3"]);

export const preload = () =>
  built(
    "disk.so",
    [join(programs, "disk.c"), join(programs, "traps.c")],
    [...strict, "-shared", "-fPIC", "-ldl", "-lrt"],
  );

/** For each, a file, an expression in it, and what to give in its place. */
const bugs = {
  NO_SHARED_FSYNC: ["sync/sync.c", "log->sync(log->context)", "0"],
  NO_WAIT_TO_READ: ["extension/wal-locks.c", "wal_unsynced(connection)", "(struct pending_sync){0}"],
  NO_REWRITE: ["extension/wal-file.c", "real->write(connection->wal, bytes, length, at)", "0"],
};
export type Bug = keyof typeof bugs;

/** A copy of the library, with bugs that show that the checks can fail. A variable of its name turns each on. */
export function libraryWithBugs() {
  const folder = scratchFolder();
  const flags = ["-shared", "-fPIC", "-fvisibility=hidden", "-pthread", ...language, "-ldl"];
  for (const [file] of Object.values(bugs)) flags.push("-iquote", dirname(join(root, "native", file)));
  return built("fairgate.so", sources, flags, (path) => {
    const found = Object.entries(bugs).find(([, [file]]) => path.endsWith(file));
    if (!found) return path;
    const [name, [file, right, wrong]] = found;
    const source = readFileSync(path, "utf8");
    if (!source.includes(right)) throw new Error(`native/${file} no longer has ${right}`);
    const copy = join(folder, basename(path));
    writeFileSync(
      copy,
      `char *getenv(const char *);\n${source.replaceAll(right, `(getenv("${name}") ? ${wrong} : ${right})`)}`,
    );
    return copy;
  });
}
