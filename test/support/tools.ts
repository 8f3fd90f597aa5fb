import { spawnSync } from "node:child_process";
import { appendFileSync, existsSync, readdirSync } from "node:fs";
import { delimiter, join } from "node:path";

const toolsFolder = process.env.FAIRGATE_TEST_TOOLS ?? "/opt/fairgate-tools";

/** The first of `folders` that has the program. */
export function findProgram(name: string, folders = [...process.env.PATH!.split(delimiter), "/usr/sbin"]) {
  return folders.map((folder) => join(folder, name)).find((path) => existsSync(path));
}

/** A program in one of the conda-forge environments that scripts/install-test-tools.sh makes. */
export function condaProgram(environment: string, name: string) {
  return findProgram(name, [join(toolsFolder, environment, "bin")]);
}

/** The folder of the system's PostgreSQL server. Debian keeps it off PATH. */
export function systemPostgres() {
  const debian = "/usr/lib/postgresql";
  const versions = existsSync(debian)
    ? readdirSync(debian).map((version) => join(debian, version, "bin"))
    : [];
  return (findProgram("initdb", versions) ?? findProgram("initdb"))?.slice(0, -"/initdb".length);
}

/** For `describe.skipIf(lacks("PgBouncer", path))`: says what is missing and how to get it. In CI it fails. */
export function lacks(what: string, found: unknown) {
  if (found) return false;
  const message = `${what} is not installed. To install it: sudo scripts/install-test-tools.sh`;
  if (process.env.CI === "true") throw new Error(message);
  if (process.env.TEST_LACKS) appendFileSync(process.env.TEST_LACKS, `${what}\n`);
  else process.stderr.write(`SKIPPING tests: ${message}\n`);
  return true;
}

export const succeeds = (command: string, ...args: string[]) => spawnSync(command, args).status === 0;

export function canImport(python: string | undefined, ...modules: string[]) {
  const check = "import importlib.util as u, sys; sys.exit(not all(map(u.find_spec, sys.argv[1:])))";
  return python !== undefined && succeeds(python, "-c", check, ...modules);
}
