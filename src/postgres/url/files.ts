/** The files that libpq reads beside a URL: the service file, the password file, and those of ~/.postgresql. */
import { existsSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { codeOf, FairgateError, messageOf } from "../../core/errors.js";
import { printable } from "../../core/text.js";

type Environment = Readonly<Record<string, string | undefined>>;

/** A file in the user's home, if it is there. */
export function homeFile(env: Environment, name: string): string | undefined {
  const path = env.HOME ? join(env.HOME, name) : "";
  return existsSync(path) ? path : undefined;
}

/** `what` is the parameter that names the file. */
export function readNamed(what: string, path: string): string {
  try {
    return new TextDecoder().decode(readFileSync(path));
  } catch (error) {
    const why = codeOf(error) === "ENOENT" ? "there is no such file" : messageOf(error);
    throw new FairgateError("FAIRGATE_CONFIG", `Cannot read ${what} ${printable(path)}: ${why}.`);
  }
}

/** The section of pg_service.conf with that name. The user's file comes before the system's. */
export function serviceParameters(
  service: string,
  env: Environment,
  known: readonly string[],
): Record<string, string> {
  const system = env.PGSYSCONFDIR
    ? join(env.PGSYSCONFDIR, "pg_service.conf")
    : "/etc/postgresql-common/pg_service.conf";
  const files = [
    env.PGSERVICEFILE || homeFile(env, ".pg_service.conf"),
    existsSync(system) ? system : undefined,
  ];
  for (const file of files.filter((each) => each !== undefined)) {
    const lines = readNamed("the service file", file)
      .split(/\r\n|\r|\n/)
      .map((line) => line.trim());
    const start = lines.findIndex((line) => line.startsWith(`[${service}]`));
    if (start < 0) continue;
    const found: Record<string, string> = {};
    for (const [index, line] of lines.entries()) {
      if (index <= start || line === "" || line.startsWith("#")) continue;
      if (line.startsWith("[")) break;
      const [name = "", value] = line.split(/=(.*)/s);
      if (value === undefined || name === "service" || !known.includes(name)) {
        const why = line.startsWith("ldap")
          ? "LDAP is not supported"
          : "expected a parameter of libpq, =, and its value";
        throw new FairgateError("FAIRGATE_CONFIG", `${printable(file)}:${index + 1}: ${why}.`);
      }
      found[name] ??= value;
    }
    return found;
  }
  throw new FairgateError("FAIRGATE_CONFIG", `No service file has the service "${printable(service, 60)}".`);
}

/** From the first line of `host:port:database:user:password` that fits `login`. As in libpq, a file that others can read is not used. */
export function passwordIn(
  file: string,
  login: readonly string[],
  warn: (text: string) => void,
): string | undefined {
  const status = statSync(file, { throwIfNoEntry: false });
  if (!status) return undefined;
  if (!status.isFile() || (status.mode & 0o077) !== 0) {
    warn(`the password file ${printable(file)} is ignored: it must be a plain file with mode 0600`);
    return undefined;
  }
  const plain = (field = ""): string => field.replace(/\\(.)/g, "$1");
  for (const line of readNamed("passfile", file).split(/\r\n|\r|\n/)) {
    const fields = [...`${line}:`.matchAll(/((?:\\.|[^\\:])*):/g)].map(([, field]) => field);
    if (line.startsWith("#") || fields.length < 5) continue;
    if (login.every((part, index) => fields[index] === "*" || plain(fields[index]) === part))
      return plain(fields[4]);
  }
  return undefined;
}
