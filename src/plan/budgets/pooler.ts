import { posix } from "node:path";
import { type IniEntry, parseIni, parsePairs } from "../../postgres/proxy/config/ini.js";
import { ConfigError } from "../../postgres/proxy/config/source.js";
import { flag, pieceOf } from "../commands/words.js";
import { Document } from "../files/document.js";
import { within } from "../files/folder.js";
import { mountedFile, mountedFiles } from "../files/mounts.js";
import type { Context, Service } from "../model/model.js";
import { addressOf, nowhere } from "../pools/address.js";
import { firstStated, nothing, scalar, table, textOf, type Unknown, type Value } from "../model/value.js";
import type { Pooler, Route, Server } from "./server.js";
import { addressIn } from "../pools/pool.js";

type Configuration = Pick<Server, "settings" | "hidden" | "logins" | "pooler">;

function unreadable(hidden: Value): Configuration {
  const route: Route = { address: { ...nowhere, engine: "postgres" }, settings: new Map() };
  return {
    settings: new Map(),
    hidden,
    logins: [],
    pooler: { routes: new Map([["*", route]]), users: new Map() },
  };
}

/** pgbouncer.ini, which `fairgate proxy` reads too. */
export function readPoolerFile(
  source: Document | Unknown,
  context: Context,
  service?: Service,
): Configuration {
  const { folder, notes } = context;
  if (!(source instanceof Document)) return unreadable(source);
  // Blank lines in front give embedded text the line numbers of the file that holds it.
  const padded = (file: Document) => "\n".repeat(file.firstLine - 1) + file.text;
  const valueAt = (entry: IniEntry, text: string) => scalar(text, [`${entry.file}:${entry.line}`]);
  const nameOf = (key: string) => (key === "reserve_pool" ? "reserve_pool_size" : key);
  const pairsOf = (entry: IniEntry) =>
    new Map([...parsePairs(entry)].map(([key, text]) => [nameOf(key), valueAt(entry, text)]));
  const [settings, routes] = [new Map<string, Value>(), new Map<string, Route>()];
  const users = new Map<string, Map<string, Value>>();
  try {
    const entries = parseIni(padded(source), source.path, (path, namedAt) => {
      const file =
        (service && mountedFile(service, path, folder)) ??
        folder.read(within(posix.dirname(source.path), posix.basename(path)));
      if (file instanceof Document) return { file: file.path, text: padded(file) };
      throw new ConfigError(namedAt, "it includes a file that is not in the folder");
    });
    for (const entry of entries) {
      if (entry.section === "pgbouncer") settings.set(entry.key.toLowerCase(), valueAt(entry, entry.value));
      else if (entry.section === "users") users.set(entry.key, pairsOf(entry));
      else if (entry.section === "databases") {
        const pairs = pairsOf(entry);
        const address = addressIn(table([["host", valueAt(entry, "localhost")], ...pairs]), "postgres");
        routes.set(entry.key, { address, settings: pairs });
      }
    }
  } catch (error) {
    if (!(error instanceof ConfigError)) throw error;
    return unreadable(
      notes.problem(`${error.place.file}:${error.place.line}`, `cannot be read: ${error.reason}`),
    );
  }
  return { settings, logins: [], pooler: { routes, users } };
}

/** A pooler's file, or the variables that the usual images build one from, or `fairgate proxy URL`. */
export function poolerConfiguration(service: Service, words: readonly Value[], context: Context) {
  const { env, folder = "." } = service;
  const path = words.map(textOf).find((word) => word?.endsWith(".ini"));
  const file = path
    ? (mountedFile(service, path, context.folder) ?? context.folder.read(within(folder, path)))
    : mountedFiles(service, /pgbouncer[\w.-]*\.ini$/, context.folder)[0];
  if (file instanceof Document) context.nested.add(file.path);
  if (file) return readPoolerFile(file, context, service);

  const settings = new Map(
    env.all().map(([name, value]) => [name.replace(/^PGBOUNCER_/, "").toLowerCase(), value]),
  );
  const at = words.findIndex((word) => textOf(word) === "proxy");
  if (at >= 0) {
    // With a URL, the proxy's one size is for all its pools together.
    const size = firstStated(flag(words, "--pool-size"), scalar(10, [service.place]));
    settings.clear();
    settings.set("default_pool_size", size).set("max_server_connections", size);
    settings
      .set("max_client_conn", scalar(10_000, [service.place]))
      .set("listen_port", flag(words, "--port"));
  }
  const isOperand = (word: Value, index: number) =>
    index > at && !/^-/.test(textOf(word) ?? "") && !/^--[\w-]+$/.test(textOf(words[index - 1]) ?? "");
  const given = at < 0 ? env.stated("DATABASE_URLS", "DATABASE_URL") : (words.find(isOperand) ?? nothing);
  const texts = textOf(given)?.split(/,(?=postgres)/);
  const urls = texts?.map((url) => pieceOf(given, url)) ?? [given];
  const [host, port] = ["HOST", "PORT"].map((key) =>
    env.stated(`DB_${key}`, `POSTGRESQL_${key}`, `DATABASES_${key}`),
  );
  const routes = urls.map((url): [string, Route] => {
    // These images log in as each client's own user.
    const address = { ...addressOf({ engine: "postgres", url, host, port }), user: undefined };
    return [urls.length > 1 ? (address.database ?? "*") : "*", { address, settings: new Map() }];
  });
  const pooler: Pooler = { routes: new Map(routes), users: new Map() };
  return { settings, hidden: at < 0 ? env.hidden : undefined, logins: [], pooler };
}
