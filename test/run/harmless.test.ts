import { chmodSync, chownSync, existsSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { isRoot, skipLoudly } from "../support/privileges.js";
import { condaProgram, findProgram, lacks } from "../support/tools.js";
import { compiled, node, python, sameUnderRun, writer } from "./launchers.js";

const said = "0 644 50 1";
const ended = (stdout: string, status = 0) => ({ status, signal: null, stdout, stderr: "" });
const node24 = condaProgram("node24", "node");

test("shells, git, a compiler and everyday tools do what they did", async () => {
  const script = `
    set -e
    echo 'int main(void) { return 3; }' >a.c
    cc a.c && git init -q && git add a.c && git -c user.name=n -c user.email=e commit -qm one
    git ls-files | xargs tar -cz | tar -tz | sort | awk '{ print $1 }' | perl -pe 's/a/b/'
    flock a.c timeout 60 stdbuf -oL sleep 0.001
    ${python} -Ec 'print(1)'; ${python} -Ic 'import sqlite3; print(2)'
    sh -c ./a.out`;
  expect(await sameUnderRun(script)).toEqual(ended("b.c\n1\n2\n", 3));
});

test("make and eval may expand LD_PRELOAD once more, and it still names the library", async () => {
  const Makefile = `all:\n\t@LD_PRELOAD="$(LD_PRELOAD)" /bin/echo made\n\t@/bin/echo "$$LD_PRELOAD" >/dev/null`;
  const script = `make; eval "LD_PRELOAD=$LD_PRELOAD /bin/echo evaluated"`;
  expect(await sameUnderRun(script, { Makefile })).toEqual(ended("made\nevaluated\n"));
});

test.for([
  ["dynamic", []],
  ["static", ["-static"]],
  ["AddressSanitizer", ["-fsanitize=address"]],
  ["fortified", ["-O2", "-D_FORTIFY_SOURCE=2", "-D_FILE_OFFSET_BITS=64"]],
] as const)("a %s program gets the same answers from libc", async ([name, flags]) => {
  const env = { ASAN_OPTIONS: "detect_leaks=0" };
  expect(await sameUnderRun(compiled(name, "plain.c", [...flags]), {}, env)).toEqual(ended(`${said}\n`, 7));
});

test.skipIf(process.arch !== "x64" || lacks("gcc-multilib", existsSync("/usr/lib32/crt1.o")))(
  "a 32-bit child runs in silence",
  async () => {
    expect(await sameUnderRun(compiled("narrow", "plain.c", ["-m32"]))).toEqual(ended(`${said}\n`, 7));
  },
);

test.skipIf(lacks("musl-tools", findProgram("musl-gcc")))("a child with musl runs in silence", async () => {
  expect(await sameUnderRun(compiled("musl", "plain.c", [], "musl-gcc"))).toEqual(ended(`${said}\n`, 7));
});

test("a setuid child runs in silence", async (context) => {
  if (!isRoot) skipLoudly(context, "it needs root, to give a file away");
  const program = compiled("setuid", "plain.c");
  chownSync(program, 65534, 65534);
  chmodSync(program, 0o4755);
  expect(await sameUnderRun(`chmod 777 .; ${program}`)).toEqual(ended(`${said}\n`, 7));
});

test("dlopen still searches the caller's RUNPATH and $ORIGIN, with RTLD_DEEPBIND or without", async () => {
  compiled("beside/libplugin.so", "plain.c", ["-shared", "-fPIC"]);
  const host = compiled("host", "plain.c", ["-DLOADS", "-Wl,--enable-new-dtags,-rpath,$ORIGIN/beside"]);
  const names = ["libplugin.so", "'$ORIGIN/beside/libplugin.so'", "/no/such.so"].flatMap((name) => [
    name,
    name,
  ]);
  const { stdout } = await sameUnderRun(`${host} ${names.join(" ")}`);
  expect(stdout).toMatch(/^0 644 50 1( loaded){4}( \/no\/such.so: cannot open[^/]*){2}$/);
});

// An allocator opens files while it starts, and dlsym may allocate.
const allocator = ["libjemalloc.so.2", "libc_malloc_debug.so.0"]
  .flatMap((name) => ["x86_64", "aarch64"].map((processor) => `/usr/lib/${processor}-linux-gnu/${name}`))
  .find(existsSync);

test.skipIf(lacks("jemalloc", allocator))("a preloaded allocator works after, before or alone", async () => {
  const use = `${writer("full")} a.db "CREATE TABLE IF NOT EXISTS t (v)" "SELECT 1"; grep -c -m1 malloc /proc/self/maps`;
  const script = `${use}; LD_PRELOAD="${allocator} $LD_PRELOAD"; ${use}; LD_PRELOAD=${allocator}; ${use}`;
  expect(await sameUnderRun(script, {}, { LD_PRELOAD: allocator })).toEqual(ended("1\n".repeat(6)));
});

test.skipIf(lacks("Node 24", node24))(
  "Node runs under its permission model, however that is asked for",
  async () => {
    const flag = process.allowedNodeEnvironmentFlags.has("--permission") ? "" : "experimental-";
    const script = `
    ${node} --no-warnings --${flag}permission -p 1
    ${node24} --permission -p 2
    NODE_OPTIONS="$NODE_OPTIONS --permission" ${node24} -p 3
    (exec -a renamed ${node24} --permission -p 4)`;
    expect(await sameUnderRun(script)).toEqual(ended("1\n2\n3\n4\n"));
  },
);

test("a Node that cannot require the loader runs in silence", async () => {
  expect(await sameUnderRun(`${node} --no-experimental-require-module -p 1`)).toEqual(ended("1\n"));
});

const tools = process.env.FAIRGATE_TEST_TOOLS ?? "/opt/fairgate-tools";
const bun = findProgram("bun", [
  join(tools, `node-drivers/node_modules/@oven/bun-linux-${process.arch.replace("arm64", "aarch64")}/bin`),
]);

test.skipIf(lacks("Bun", bun))("Bun runs in silence", async () => {
  expect(await sameUnderRun(`${bun} -e 'console.log("hello")'`)).toEqual(ended("hello\n"));
});
