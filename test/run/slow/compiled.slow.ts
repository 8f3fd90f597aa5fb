// Debian's builds of these drivers leave out their own copies of SQLite. Go's and Rust's are linked here with the
// static library, which gives what their bundled builds give: a SQLite inside the program that exports nothing.
import { execFileSync } from "node:child_process";
import { cpSync, existsSync, mkdirSync, mkdtempSync, rmSync, symlinkSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll } from "vitest";
import { condaProgram, findProgram } from "../../support/tools.js";
import { describeDriver, type Driver, immediately, readThenWrite } from "../drivers/contract.js";

const [goPath, crates, jar] = [
  "/usr/share/gocode",
  "/usr/share/cargo/registry",
  "/usr/share/java/sqlite-jdbc.jar",
];
const go = condaProgram("go", "go");
const work = mkdtempSync(join(tmpdir(), "fairgate-compiled-"));
const staticOnly = join(work, "static");
afterAll(() => rmSync(work, { recursive: true }));

cpSync(join(import.meta.dirname, "programs"), work, { recursive: true });
mkdirSync(staticOnly);
const archive = execFileSync("cc", ["-print-file-name=libsqlite3.a"], { encoding: "utf8" }).trim();
symlinkSync(archive, join(staticOnly, "libsqlite3.a"));

function build(folder: string, env: NodeJS.ProcessEnv, command: string, ...args: string[]) {
  execFileSync(command, args, { cwd: join(work, folder), env: { ...process.env, ...env }, stdio: "pipe" });
}

const drivers: Driver[] = [
  {
    name: "Go's mattn/go-sqlite3",
    installed: go && existsSync(join(goPath, "src/github.com/mattn/go-sqlite3")),
    build() {
      const env = {
        CGO_ENABLED: "1",
        CC: "cc",
        GOTOOLCHAIN: "local",
        GO111MODULE: "off",
        GOPATH: goPath,
        CGO_LDFLAGS: `-L${staticOnly} -lsqlite3 -lm`,
      };
      build("go", env, go!, "build", "-tags", "libsqlite3", "-o", "writer", "main.go");
    },
    level: "order",
    command: (file, threads) => [join(work, "go/writer"), file, `${threads}`],
    threadsRun: immediately,
    setsTimeout: true,
    loadsByHand: true,
  },
  {
    name: "Rust's rusqlite",
    installed: findProgram("cargo") && existsSync(crates),
    build() {
      const sources = ["source.crates-io.replace-with='debian'", `source.debian.directory='${crates}'`];
      const flags = sources.flatMap((setting) => ["--config", setting]);
      const env = { SQLITE3_STATIC: "1", SQLITE3_LIB_DIR: staticOnly, SQLITE3_NO_PKG_CONFIG: "1" };
      build("rust", env, "cargo", "build", "--offline", ...flags);
    },
    level: "order",
    command: (file) => [join(work, "rust/target/debug/writer"), file],
    setsTimeout: true,
    loadsByHand: true,
  },
  {
    name: "Java's xerial sqlite-jdbc, linked to libsqlite3",
    installed: findProgram("javac") && existsSync(jar),
    build: () => build(".", {}, "javac", "Writer.java"),
    level: "full",
    command: (file, threads) => ["java", "-cp", `${work}:${jar}`, "Writer", file, `${threads}`],
    threadsRun: readThenWrite,
    setsTimeout: true,
    loadsByHand: true,
  },
];

drivers.forEach(describeDriver);
