/** The part of pg_hba.conf's format that `auth_hba_file` takes. A rule that is not understood stops the start. */
import { isIP } from "node:net";
import { dirname, resolve } from "node:path";
import { printable } from "../../../core/text.js";
import { fieldsOf, unquoted } from "./hba-fields.js";
import type { IdentMap } from "./ident.js";
import { ConfigError, linesOf, located, type Place, readText } from "./source.js";
import { oneOf, readValue } from "./values.js";

const connectionType = oneOf("local", "host", "hostssl", "hostnossl");
const method = oneOf("trust", "reject", "md5", "password", "scram-sha-256", "peer", "cert");
const maxFileDepth = 10;

export type HbaMethod = NonNullable<ReturnType<typeof method.read>>;

export interface LoginAttempt {
  /** Undefined on a Unix socket. */
  readonly address: string | undefined;
  readonly hasTls: boolean;
  readonly database: string;
  readonly user: string;
  readonly replication?: "physical" | "logical" | undefined;
}

/** How a client must show who it is. */
export interface Check {
  readonly method: HbaMethod;
  readonly map?: IdentMap | undefined;
}

export interface HbaRule extends Check {
  /** Whether the rule is for clients that come this way, whatever their names. */
  covers(arrival: LoginAttempt): boolean;
  names(arrival: LoginAttempt): boolean;
}

export function hbaCheck(rules: readonly HbaRule[], arrival: LoginAttempt): Check {
  return rules.find((rule) => rule.covers(arrival) && rule.names(arrival)) ?? { method: "reject" };
}

export function parseHba(
  text: string,
  file: string,
  maps: ReadonlyMap<string, IdentMap> = new Map(),
  warnings: string[] = [],
): HbaRule[] {
  return [...linesOf(text, file)].flatMap(([line, place]) => {
    const fields = fieldsOf(line, place);
    return fields.length === 0 ? [] : [readRule(fields, place, maps, warnings)];
  });
}

function readRule(
  fields: string[][],
  place: Place,
  maps: ReadonlyMap<string, IdentMap>,
  warnings: string[],
): HbaRule {
  const next = (what: string): string[] => {
    const field = fields.shift();
    if (!field) throw new ConfigError(place, `the rule ends before its ${what}`);
    return field;
  };
  const type = readValue(connectionType, "the rule's type", next("type").join(), place);
  const databases = namesIn(next("database"), place, /^(all|sameuser|replication)$/);
  const users = namesIn(next("user"), place, /^all$/);
  const network = type === "local" ? undefined : readNetwork(() => next("address").join(), place, warnings);
  const chosen = readValue(method, "the rule's method", next("method").join(), place);
  return {
    method: chosen,
    map: readMap(fields.flat(), chosen, place, maps),
    covers: ({ address, hasTls }) =>
      (address === undefined ? type === "local" : network?.(address) === true) &&
      type !== (hasTls ? "hostnossl" : "hostssl"),
    names: ({ database, user, replication }) =>
      (users.has("all") || users.has(`"${user}"`)) &&
      // Physical replication reads every database, so not even "all" allows it.
      (replication === "physical"
        ? databases.has("replication")
        : databases.has("all") ||
          databases.has(`"${database}"`) ||
          (databases.has("sameuser") && database === user)),
  };
}

function readMap(options: string[], chosen: HbaMethod, place: Place, maps: ReadonlyMap<string, IdentMap>) {
  const [option, ...more] = options.map(unquoted);
  if (option === undefined) return undefined;
  if (!option.startsWith("map=") || more.length > 0 || (chosen !== "peer" && chosen !== "cert")) {
    throw new ConfigError(place, "the only option that is supported is map=, after peer or cert");
  }
  const map = maps.get(option.slice("map=".length));
  if (!map) throw new ConfigError(place, `${printable(option, 60)} is not in auth_ident_file`);
  return map;
}

/** Keywords stay bare, and names come back in quotes. */
function namesIn(field: string[], place: Place, keywords: RegExp, depth = 0): Set<string> {
  const names = field.flatMap((name) => {
    if (/^(\+|"?\/|samerole$|samegroup$)/.test(name)) {
      throw new ConfigError(place, `${printable(name, 40)}: groups and patterns are not supported`);
    }
    if (!name.startsWith("@")) return keywords.test(name) ? name : `"${unquoted(name)}"`;
    if (depth >= maxFileDepth) throw new ConfigError(place, `${printable(name, 60)} seems to include itself`);
    const file = resolve(dirname(place.file), unquoted(name.slice(1)));
    return [...linesOf(readText(file, place), file)].flatMap(([line, inner]) => [
      ...namesIn(fieldsOf(line, inner).flat(), inner, keywords, depth + 1),
    ]);
  });
  return new Set(names);
}

function readNetwork(next: () => string, place: Place, warnings: string[]): (address: string) => boolean {
  const written = next();
  if (written === "all") return () => true;
  const [base = "", prefix] = written.split(/\/(.*)/);
  const family = isIP(base);
  const mask =
    family === 0 ? undefined : prefix === undefined ? maskOf(next(), family) : prefixOf(prefix, family);
  if (mask === undefined) {
    throw new ConfigError(place, `expected an address such as 10.0.0.0/8, not ${printable(written, 60)}`);
  }
  const network = bitsOf(base) & mask;
  if (network !== bitsOf(base)) {
    const reason =
      "has bits beyond its mask. PgBouncer would never use this rule, but here it is for the whole network";
    warnings.push(located(place, `${printable(written, 60)} ${reason}`));
  }
  return (address) => isIP(address) === family && (bitsOf(address) & mask) === network;
}

function maskOf(mask: string, family: number): bigint | undefined {
  return isIP(mask) === family ? bitsOf(mask) : undefined;
}

function prefixOf(prefix: string, family: number): bigint | undefined {
  const width = family === 4 ? 32n : 128n;
  if (!/^\d{1,3}$/.test(prefix) || BigInt(prefix) > width) return undefined;
  return (1n << width) - (1n << (width - BigInt(prefix)));
}

function bitsOf(ip: string): bigint {
  if (isIP(ip) === 4) return ip.split(".").reduce((bits, part) => (bits << 8n) | BigInt(part), 0n);
  // This spelling has only hexadecimal groups.
  const canonical = new URL(`http://[${ip.replace(/%.*/, "")}]`).hostname.slice(1, -1);
  const [head = [], tail = []] = canonical.split("::").map((half) => half.split(":").filter(Boolean));
  const groups = [...head, ...Array<string>(8 - head.length - tail.length).fill("0"), ...tail];
  return groups.reduce((bits, group) => (bits << 16n) | BigInt(`0x${group}`), 0n);
}
