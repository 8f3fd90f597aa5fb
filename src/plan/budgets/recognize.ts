import { posix } from "node:path";
import { launchesOf } from "../commands/shell.js";
import { pieceOf } from "../commands/words.js";
import { weight } from "../model/figure.js";
import { isAside } from "../files/folder.js";
import type { Context, Engine, Kind, Service } from "../model/model.js";
import { nothing, textOf, unknown, type Value } from "../model/value.js";
import { budgetOf } from "./budget.js";
import { containerConfiguration, readConfiguration } from "./engines.js";
import { poolerConfiguration, readPoolerFile } from "./pooler.js";
import type { Server } from "./server.js";

const images: [RegExp, Kind][] = [
  [/pgbouncer(?!.*exporter)/, "pgbouncer"],
  [
    /^(postgres(ql)?(-\d+.*|-repmgr)?|postgis|timescaledb(-ha)?|pgvector|pgvecto-rs|citus|spilo.*|paradedb|pgautoupgrade)$/,
    "postgres",
  ],
  [/^(mysql(-server|-\d+.*)?|mariadb(-galera)?|percona(-server)?|tidb)$/, "mysql"],
  [/^(mongo(db)?|mongodb-(community|enterprise)-server|percona-server-mongodb)$/, "mongodb"],
];

const programs: Record<string, Kind | undefined> = {
  pgbouncer: "pgbouncer",
  postgres: "postgres",
  mysqld: "mysql",
  mariadbd: "mysql",
  "tidb-server": "mysql",
  mongod: "mongodb",
};

/** An image's own name, with no registry, owner or tag. */
export function imageName(image: string | undefined): string {
  return (image ?? "")
    .replace(/@.*|:[^/]*$/, "")
    .replace(/.*\//, "")
    .toLowerCase();
}

/** A service's command, with any `sh -c` around it taken off. */
function wordsOf(service: Service, context: Context): readonly Value[] {
  const argv = [...(service.entrypoint ?? []), ...(service.command ?? [])];
  const script = argv[2] ?? nothing;
  if (!/^\S*(?<!\.)sh -\w*c$/.test(argv.slice(0, 2).map(textOf).join(" "))) return argv;
  const start = { argv: [], env: service.env };
  const [launches = []] = launchesOf(textOf(script) ?? "", (text) => pieceOf(script, text), start, context);
  return launches.flatMap((launch) => launch.argv);
}

const tools =
  /^(psql|pg_(dump\w*|restore|isready|basebackup)|createdb|mysql(dump|admin)?|mariadb(-dump)?|mongo(sh|dump|restore|import)?|gzip|true|echo)$/;

/** The server that a service is, "tool" for a server's image that runs a client program, or undefined. */
export function recognize(service: Service, context: Context): Server | "tool" | undefined {
  const image = imageName(service.baseImage ?? service.image);
  const byImage = images.find(([pattern]) => pattern.test(image))?.[1];
  const raw = [...(service.entrypoint ?? []), ...(service.command ?? [])].map(textOf).join(" ");
  if (!byImage && !/pgbouncer|fairgate|postgres\b|mysqld|mongod|mariadbd|tidb/.test(raw)) return undefined;
  const words = wordsOf(service, context);
  const names = words.map((word) => posix.basename(textOf(word) ?? ""));
  const isProxy = names.some((name, index) => name.startsWith("fairgate") && names[index + 1] === "proxy");
  const kind = isProxy
    ? "fairgate-proxy"
    : (byImage ?? (Object.hasOwn(programs, names[0] ?? "") ? programs[names[0] ?? ""] : undefined));
  if (!kind) return undefined;
  const isChore = /\b(backups?|crond?)\b/.test(`${service.name} ${names[0] ?? ""}`);
  if (service.isJob === true || isChore || tools.test(names[0] ?? "")) return "tool";
  const configuration =
    kind === "pgbouncer" || kind === "fairgate-proxy"
      ? poolerConfiguration(service, words, context)
      : containerConfiguration(kind, service, words, context);
  const settings = new Map(configuration.settings);
  const tunesItself = /^(timescaledb|spilo)/.test(image) && !textOf(service.env.stated("NO_TS_TUNE"));
  if (tunesItself && !settings.has("max_connections"))
    settings.set(
      "max_connections",
      unknown(`${image} sets max_connections by the machine's memory`, [service.place]),
    );
  const isTidb = image === "tidb" || names.includes("tidb-server");
  return { name: service.name, kind, service, isTidb, ...configuration, settings };
}

const looseNames: Record<Engine | "pgbouncer", RegExp> = {
  postgres: /(^|\/)[\w.-]*postgres(ql)?[\w.-]*\.conf$/,
  mysql: /\.cnf$|(^|\/)tidb[\w.-]*\.toml$/,
  mongodb: /(^|\/)mongo[\w.-]*\.conf$|(^|\/)mongod\.ya?ml$/,
  pgbouncer: /(^|\/)pgbouncer[\w.-]*\.ini$/,
};

function looseFiles(pattern: RegExp, { folder, nested }: Context): string[] {
  const paths = folder.files().filter((path) => pattern.test(path) && !nested.has(path) && !isAside(path));
  const production = paths.filter((path) => /\bprod(uction)?\b/.test(path));
  return production.length > 0 ? production : paths;
}

/** A server that no container defines. The folder may still hold its configuration; of several, the tightest counts. */
export function outsideServer(name: string, engine: Engine, context: Context): Server {
  const { folder, notes } = context;
  const scripts = looseFiles(/\.sql$/, context)
    .filter((path) => /connection\s+limit|max_user_connections/i.test(folder.glance(path)))
    .map((path) => folder.read(path));
  const configured = (path?: string): Server => ({
    name,
    kind: engine,
    isTidb: /tidb/.test(`${name} ${path ?? ""}`),
    ...readConfiguration(engine, path ? [folder.read(path)] : [], scripts, context),
  });
  const isLimit = (key: string) => /^(max_connections|maxconns|\w*reserved_connections)$/.test(key);
  const [tightest] = looseFiles(looseNames[engine], context)
    .map((path) => ({ path, server: configured(path) }))
    .filter(({ server }) => server.hidden ?? [...server.settings.keys()].some(isLimit))
    .sort((a, b) => weight(budgetOf(a.server).value) - weight(budgetOf(b.server).value));
  if (tightest) notes.assume(`${tightest.path} is taken to be the configuration of ${name}.`);
  if (tightest) return tightest.server;
  const managed =
    /^\s*resource\s+"(aws_(db_instance|rds_cluster)|google_sql_database_instance|azurerm_(postgres|mysql)\w*server)"|AWS::RDS::DB(Instance|Cluster)\b|Microsoft\.DBfor/m;
  const path = looseFiles(/\.(tf|bicep|ya?ml)$/, context).find((file) => managed.test(folder.glance(file)));
  return { ...configured(), hidden: path ? unknown(`${path} defines a managed server`, [path]) : undefined };
}

/** A pgbouncer.ini that no container mounts. */
export function outsidePooler(context: Context): Server | undefined {
  const [path] = looseFiles(looseNames.pgbouncer, context);
  return path === undefined
    ? undefined
    : { name: "pgbouncer", kind: "pgbouncer", ...readPoolerFile(context.folder.read(path), context) };
}
