/** Reads a database server's settings, from its flags and its files. */
import { posix } from "node:path";
import { tokens } from "../../core/lexer.js";
import { pieceOf, splitWords } from "../commands/words.js";
import { ceiling } from "../model/figure.js";
import { Document } from "../files/document.js";
import { within } from "../files/folder.js";
import { mountedFile, mountedFiles } from "../files/mounts.js";
import { lastEdit, readSettings } from "../files/settings.js";
import { readYaml } from "../files/yaml.js";
import type { Context, Engine, Service } from "../model/model.js";
import { get, isStated, scalar, textOf, unknown, type Unknown, type Value } from "../model/value.js";
import type { LoginLimit, Server } from "./server.js";

type Source = Document | Unknown;
export type Configuration = Pick<Server, "settings" | "hidden" | "logins">;

const maxIncludes = 50;
const loginLimit =
  /(?:create|alter) (role|user|database) (?:if not exists )?(\$ \{ \w+ \}|\S+) .*?(?:connection limit|max_user_connections) (?:= )?((?:- )?\S+)/;

/** Later files win. One that cannot be read hides what came before it. */
export function readConfiguration(
  engine: Engine,
  files: readonly Source[],
  scripts: readonly Source[],
  context: Context,
  service?: Service,
): Configuration {
  const settings = new Map<string, Value>();
  let hidden: Value | undefined;
  let includes = 0;

  function read(file: Source): void {
    if (!(file instanceof Document)) {
      hidden = file;
      settings.clear();
    } else if (engine === "mongodb" && !/^\s*\w+\s*=/m.test(file.text)) {
      const limit = get(readYaml(file, context.notes), "net", "maxIncomingConnections");
      if (isStated(limit)) settings.set("maxconns", limit);
    } else {
      for (const { section, name, value } of readSettings(file)) {
        const sections = file.path.endsWith(".toml")
          ? /^(instance)?$/
          : /^(mysqld|server|mariadbd?)(-[\d.]+)?$/;
        if (engine === "mysql" && !sections.test(section)) continue;
        if (!/^include(_dir|_if_exists)?$/.test(name))
          settings.set(name.replace(/^(loose_|instance\.)/, ""), value);
        else if (++includes > maxIncludes)
          read(context.notes.problem(value.from[0] ?? file.path, "includes itself"));
        else included(name, String(value.value), file).forEach(read);
      }
    }
  }

  function included(directive: string, path: string, file: Document): Source[] {
    const { folder } = context;
    const beside = within(posix.dirname(file.path), path);
    const isConf = (name: string) => name.endsWith(".conf");
    if (directive === "include_dir") return folder.files(beside).filter(isConf).map(folder.read.bind(folder));
    const found = (service && mountedFile(service, path, folder)) ?? folder.read(beside);
    return found instanceof Document || directive === "include" ? [found] : [];
  }

  files.forEach(read);
  const logins = new Map<string, LoginLimit>();
  for (const script of scripts) if (script instanceof Document) readScript(script, settings, logins);
  return { settings, hidden, logins: [...logins.values()] };
}

/** `CONNECTION LIMIT`, `MAX_USER_CONNECTIONS` and `ALTER SYSTEM` in SQL, or a shell script that holds some or edits postgresql.conf. */
function readScript(script: Document, settings: Map<string, Value>, logins: Map<string, LoginLimit>): void {
  const text = script.path.endsWith(".sh")
    ? script.text.replace(/^\s*#.*|["']/gm, (part) => part.replace(/./g, " "))
    : script.text;
  const edit = /postgresql[.\w]*\.conf/.test(script.text) && lastEdit(script.text, /max_connections/);
  if (edit && script.path.endsWith(".sh"))
    settings.set("max_connections", scalar(edit.text, [script.placeAt(edit.offset)]));
  let statement = "";
  let last = 0;
  const finish = () => {
    const from = [script.placeAt(last)];
    const [, name, value] = /alter system set (\w+) (?:=|to) (\S+)/.exec(statement) ?? [];
    if (name && value) settings.set(name, scalar(value, from));
    const [, what, who, number] = loginLimit.exec(statement) ?? [];
    if (who && number) {
      const of = what === "database" ? "database" : "user";
      const limit = ceiling(scalar(number.replace(" ", ""), from), "CONNECTION LIMIT");
      logins.set(`${of} ${who}`, { of, name: who, limit });
    }
    statement = "";
  };
  for (const token of tokens(text)) {
    if (token.kind === "symbol" && token.text === ";") finish();
    else if (statement.length < 2000) [statement, last] = [`${statement}${token.text} `, token.start];
  }
  finish();
}

const configPaths: Record<Engine, RegExp> = {
  postgres: /(postgres(ql)?[\w.-]*|conf\.d\/[^/]*)\.conf(\.sample)?$/,
  mysql: /\.cnf$|tidb[\w.-]*\.toml$/,
  mongodb: /mongo[\w.-]*\.(conf|ya?ml)(\.orig)?$/,
};

/** A container's settings. Flags beat files. */
export function containerConfiguration(
  engine: Engine,
  service: Service,
  words: readonly Value[],
  context: Context,
) {
  const { env } = service;
  const others = ["POSTGRESQL", "MYSQL", "MARIADB", "MONGODB"].map((name) => `${name}_EXTRA_FLAGS`);
  const extra = splitWords(env.stated(...others));
  const flags = flagsIn([...words, ...extra], engine);
  const named = ["config_file", "defaults_file", "config", "f"].map((name) => flags.get(name)).find(Boolean);
  const path = textOf(named);
  const absent = unknown(`${path ?? "its configuration"} is not in the folder`, named?.from);
  const files = named
    ? [(path ? mountedFile(service, path, context.folder) : undefined) ?? absent]
    : mountedFiles(service, configPaths[engine], context.folder);
  for (const file of files) if (file instanceof Document) context.nested.add(file.path);
  if (!named && service.mounts?.some(({ target }) => /^\/etc\/.*postgresql\.conf$/.test(target)))
    context.notes.assume(
      `${service.name}'s postgresql.conf is counted, but the official image needs -c config_file.`,
    );
  const scripts = mountedFiles(service, /initdb\.d\/[^/]*\.(sql|sh)$/, context.folder);
  const filed = readConfiguration(engine, files, scripts, context, service);
  const variable = env.stated("POSTGRESQL_MAX_CONNECTIONS", "TS_TUNE_MAX_CONNS");
  const initial = flagsIn(splitWords(env.stated("POSTGRES_INITDB_ARGS")), engine);
  if (isStated(variable)) initial.set("max_connections", variable);
  // A word that could not be expanded may be any flag.
  const loose = words.find((word, at) => word.kind === "unknown" && !textOf(words[at - 1])?.startsWith("--"));
  return {
    ...filed,
    hidden: filed.hidden ?? loose,
    settings: new Map([...initial, ...filed.settings, ...flags]),
  };
}

/** `-c name=value`, `--name=value` and `--name value`. */
function flagsIn(words: readonly Value[], engine: Engine): Map<string, Value> {
  const flags = new Map<string, Value>();
  for (const [index, word] of words.entries()) {
    const text = textOf(word)?.trim() ?? "";
    const [, name, value] =
      /^(?:--|-c\s*|-(?=\w\w))?([A-Za-z][\w.-]*)\s*=\s*(.*)$/s.exec(text) ??
      /^(?:--?)([A-Za-z][\w-]*)(?:\s+(.*))?$/.exec(text) ??
      [];
    const given =
      value === undefined ? words[index + 1] : pieceOf(word, value.replace(/^(["'])(.*)\1$/, "$2"));
    const key =
      name === "N" && engine === "postgres" ? "max_connections" : name?.toLowerCase().replaceAll("-", "_");
    if (key && given) flags.set(key, given);
  }
  return flags;
}
