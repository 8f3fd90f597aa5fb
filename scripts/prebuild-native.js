// Cross-compiles the native library into native/prebuilt with zig, so that a tarball needs no compiler.
// With --check, which `npm pack` runs, it only refuses libraries that are older than their sources.
import { spawnSync } from "node:child_process";
import { join } from "node:path";
import { builtAt, changedAt, compile, native, warnings } from "./build-native.js";

// glibc 2.17 is the oldest that has arm64.
const targets = {
  "linux-x64-glibc": "x86_64-linux-gnu.2.17",
  "linux-x64-musl": "x86_64-linux-musl",
  "linux-arm64-glibc": "aarch64-linux-gnu.2.17",
  "linux-arm64-musl": "aarch64-linux-musl",
};

const folderOf = (name) => join(native, "prebuilt", name);

function check() {
  const times = Object.keys(targets).map((folder) => builtAt(folderOf(folder)));
  if (times.every((time) => time === 0) || times.every((time) => time > changedAt())) return;
  console.error("native/prebuilt is out of date. Delete it, or run: npm run prebuild:native");
  process.exitCode = 1;
}

function prebuild() {
  const tools = process.env.FAIRGATE_TEST_TOOLS ?? "/opt/fairgate-tools";
  const zig = ["zig", join(tools, "zig", "bin", "zig")].find(
    (path) => spawnSync(path, ["version"]).status === 0,
  );
  if (!zig) {
    console.error("zig is not installed. To install it: sudo scripts/install-test-tools.sh release");
    process.exitCode = 1;
    return;
  }
  for (const [folder, target] of Object.entries(targets)) {
    compile(folderOf(folder), [...warnings, "-s"], {
      CC: `${zig} cc -target ${target}`,
      HOST_CC: `${zig} cc`,
    });
    console.log(`native/prebuilt/${folder}/fairgate.so`);
  }
}

if (process.argv.includes("--check")) check();
else prebuild();
