// The last release, built from git history, for tests that it can share files and processes with this one.
import { build } from "esbuild";
import { execFileSync, spawnSync } from "node:child_process";
import { mkdtempSync, readdirSync, realpathSync, rmSync, symlinkSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll } from "vitest";
import { root } from "./processes.js";
import { lacks } from "./tools.js";

export const release = "1f7e1a2";

export function lacksHistory() {
  const found = spawnSync("git", ["cat-file", "-e", `${release}^{commit}`], { cwd: root }).status === 0;
  return lacks(`The git history back to ${release} (git fetch --unshallow)`, found);
}

/** Call this in a `describe`. A script that runs in either folder imports that version as "fairgate". */
export function builtRelease() {
  const folders = { old: "", new: root };
  beforeAll(async () => {
    const old = (folders.old = realpathSync(mkdtempSync(join(tmpdir(), "fairgate-release-"))));
    const parts = ["package.json", "tsconfig.json", "src", "python/fairgate"];
    execFileSync("git", ["archive", "--output", join(old, "release.tar"), release, ...parts], { cwd: root });
    execFileSync("tar", ["-xf", "release.tar"], { cwd: old });
    symlinkSync(join(root, "node_modules"), join(old, "node_modules"));
    const entryPoints = readdirSync(join(old, "src"), { recursive: true, encoding: "utf8" })
      .filter((name) => /(?<!\.d)\.ts$/.test(name))
      .map((name) => join(old, "src", name));
    await build({
      entryPoints,
      outdir: join(old, "dist"),
      format: "esm",
      target: "node20",
      logLevel: "error",
    });
  });
  afterAll(() => rmSync(folders.old, { recursive: true, force: true }));
  return folders;
}
