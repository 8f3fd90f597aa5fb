import type { Program } from "../code/program.js";
import { ceiling, combine, count, figure, plus } from "../figure.js";
import type { Engine } from "../model.js";
import {
  type Call,
  entriesOf,
  firstStated,
  get,
  isStated,
  nothing,
  numberOf,
  settle,
  type Value,
} from "../value.js";
import { type Address, addressOf } from "./address.js";
import { djangoPools, psycopgPoolSize } from "./django.js";
import { libraries, type Library, sqlalchemyOverflow } from "./libraries.js";
import {
  addressInEnvironment,
  defaultSize,
  explore,
  failedPools,
  type Finder,
  mongoPool,
  option,
  part,
  type Pool,
  pool,
  type Search,
  unknownPool,
  unseenPool,
} from "./pool.js";

const sites =
  /create_(async_)?engine\b|create_pool\(|Pool\(|Pool as |(Mongo|Motor)Client\(|SQLALCHEMY_|SQLAlchemy[()]|Pool\):|\b(psycopg2?|asyncpg|pymysql|MySQLdb|connector)\.connect\(/;

type Site = Pick<Call, "place"> & Partial<Call>;

function sqlalchemy(url: Value, options: Value, site: Site, search: Search): Pool {
  const library = libraries.sqlalchemy;
  const made = {
    library,
    address: addressOf({ url }),
    place: site.place,
    branch: site.branch,
    copy: site.copy,
  };
  const type = option(options, "poolclass");
  const name = type.kind === "unknown" ? (type.name ?? "") : "";
  if (name.endsWith("NullPool"))
    return { ...made, size: figure("unbounded", type.from, "NullPool sets no limit") };
  if (name.endsWith("StaticPool")) return { ...made, size: figure(1, type.from) };
  if (isStated(type) && !name.endsWith("QueuePool")) return { ...made, size: count(type, "poolclass") };
  const size = ceiling(
    get(options, "pool_size"),
    "pool_size",
    defaultSize(library, site.place, search.context),
  );
  const extra = get(options, "max_overflow");
  const overflow =
    (numberOf(extra) ?? 0) < 0
      ? ceiling(extra, "max_overflow")
      : count(
          extra,
          "max_overflow",
          figure(sqlalchemyOverflow, [site.place], "max_overflow is 10 by default"),
        );
  return { ...made, size: combine(plus, size, overflow) };
}

function address(engine: Engine, { args, named }: Call, position = 0): Address {
  const fields = get(named, "kwargs").kind === "table" ? get(named, "kwargs") : named;
  return addressOf({
    engine,
    url: firstStated(settle(args[position]), part(named, "dsn", "conninfo")),
    host: part(fields, "host"),
    port: part(fields, "port"),
    user: part(fields, "user"),
    database: part(fields, "database", "dbname", "db"),
  });
}

function poolsAt(call: Call, search: Search): Pool[] {
  const { name, args, named } = call;
  if (/^(sqlalchemy|sqlmodel)\b.*\.create_(async_)?engine$/.test(name))
    return [sqlalchemy(firstStated(settle(args[0]), part(named, "url")), named, call, search)];
  if (/^asyncpg(\.pool)?\.create_pool$/.test(name))
    return [pool(libraries.asyncpg, get(named, "max_size"), address("postgres", call), call, search)];
  if (/^psycopg_pool\..*ConnectionPool$/.test(name)) {
    const library = name.includes("Null")
      ? { ...libraries.psycopgPool, ceiling: "unbounded" as const }
      : libraries.psycopgPool;
    return [pool(library, psycopgPoolSize(named), address("postgres", call), call, search)];
  }
  if (/^psycopg2\.pool\.\w+Pool$/.test(name))
    return [
      pool(
        libraries.psycopg2,
        firstStated(settle(args[1]), get(named, "maxconn")),
        address("postgres", call, 2),
        call,
        search,
      ),
    ];
  if (/^(pymongo|motor)\b.*Client$/.test(name))
    return [
      mongoPool(
        option(named, "maxPoolSize", "maxpoolsize"),
        firstStated(settle(args[0]), part(named, "host")),
        call,
        search,
      ),
    ];
  return [];
}

/** Flask-SQLAlchemy reads `app.config`, which is set by key, by `update`, or from a module or a class. */
function flaskSetting(key: string, program: Program, { project }: Search): Value {
  const assigned = program.calls.flatMap(({ name, args, named }) =>
    name.endsWith(`.${key}=`) ? settle(args[0]) : named.entries.has(key) ? get(named, key) : [],
  );
  const modules = project.sources(/\.py$/, /SQLALCHEMY_/).map((path) => program.load(path));
  const classes = modules
    .flatMap(entriesOf)
    .filter(([name, value]) => value.kind === "routine" && !/dev|test|local/i.test(name));
  const ordered = [...classes.filter(([name]) => /prod/i.test(name)), ...classes].map(([, value]) => value);
  return firstStated(...assigned.toReversed(), ...[...ordered, ...modules].map((holder) => get(holder, key)));
}

function flaskPools(program: Program, search: Search): Pool[] {
  const site = program.calls.find(({ name }) => name === "flask_sqlalchemy.SQLAlchemy");
  if (!site) return [];
  const options = firstStated(
    flaskSetting("SQLALCHEMY_ENGINE_OPTIONS", program, search),
    get(site.named, "engine_options"),
  );
  const mention = isStated(options)
    ? undefined
    : search.project.mention(
        /\.py$/,
        /pool_size|POOL_SIZE|poolclass|\.from_(envvar|prefixed_env|pyfile|file)\(/,
      );
  if (mention)
    return [
      unknownPool(
        "code that could not be followed may set its size",
        [mention],
        addressInEnvironment(search),
      ),
    ];
  const binds = entriesOf(flaskSetting("SQLALCHEMY_BINDS", program, search)).map(([, bind]) =>
    sqlalchemy(
      bind.kind === "table" ? get(bind, "url") : bind,
      bind.kind === "table" ? bind : nothing,
      site,
      search,
    ),
  );
  return [
    sqlalchemy(flaskSetting("SQLALCHEMY_DATABASE_URI", program, search), options, site, search),
    ...binds,
  ];
}

const dependencies: [string[], Library, Engine?][] = [
  [["asyncpg"], libraries.asyncpg, "postgres"],
  [["psycopg-pool", "psycopg_pool"], libraries.psycopgPool, "postgres"],
  [["pymongo", "motor"], libraries.mongodb, "mongodb"],
];

export const pythonPools: Finder = async (search) => {
  const { project, context } = search;
  const program = await explore("python", /\.py$/, sites, search);
  const pools = [
    ...(await djangoPools(search)),
    ...(program?.calls.flatMap((call) => poolsAt(call, search)) ?? []),
    ...(program ? flaskPools(program, search) : []),
    ...failedPools(program?.failures ?? []),
  ];
  if (pools.length > 0) return pools;

  const direct = program?.calls.find(({ name }) =>
    /^(psycopg2?|asyncpg|pymysql|MySQLdb|mysql\.connector)\.connect$/.test(name),
  );
  if (direct) {
    context.notes.assume(
      `${direct.place} connects without a pool, and is counted as one connection in each thread.`,
    );
    return [
      {
        ...pool(
          libraries.plain,
          nothing,
          address(/mysql/i.test(direct.name) ? "mysql" : "postgres", direct),
          direct,
          search,
        ),
        perThread: true,
      },
    ];
  }
  const settings = /pool_size|max_overflow|max_size|maxPoolSize|NullPool/;
  const orm = project.dependency("sqlalchemy", "flask-sqlalchemy", "sqlmodel");
  if (orm) {
    const made = unseenPool(libraries.sqlalchemy, undefined, orm.place, settings, /\.(py|ini|toml)$/, search);
    return [
      made.size.value === "unknown"
        ? made
        : { ...sqlalchemy(nothing, nothing, orm, search), address: made.address },
    ];
  }
  for (const [names, library, engine] of dependencies) {
    const found = project.dependency(...names);
    if (found) return [unseenPool(library, engine, found.place, settings, /\.py$/, search)];
  }
  return [];
};
