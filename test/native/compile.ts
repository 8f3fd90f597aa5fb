import { execFile } from "node:child_process";
import { mkdtempSync, readdirSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { afterAll } from "vitest";
import { language, warnings } from "../../scripts/build-native.js";
import { root } from "../support/processes.js";

export const run = promisify(execFile);

/** The C files in a folder of the repository. */
export function sourcesIn(folder: string) {
  return readdirSync(join(root, folder))
    .filter((name) => name.endsWith(".c"))
    .map((name) => join(root, folder, name));
}

/** A folder that goes when the file's tests have ended. */
export function buildFolder() {
  const folder = mkdtempSync(join(tmpdir(), "fairgate-build-"));
  afterAll(() => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

export function gcc(...flags: string[]) {
  return run("gcc", [...language, ...warnings, "-g", "-fno-sanitize-recover", ...flags], { cwd: root });
}
