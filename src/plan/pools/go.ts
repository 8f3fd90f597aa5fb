import {
  type Call,
  doubted,
  fileOf,
  firstStated,
  nothing,
  settle,
  textOf,
  unknown,
  type Value,
} from "../model/value.js";
import { addressOf, engineOf, parameterOf } from "./address.js";
import { libraries } from "./libraries.js";
import {
  addressInEnvironment,
  explore,
  failedPools,
  type Finder,
  mongoPool,
  part,
  type Pool,
  pool,
  type Search,
  unknownPool,
  unseenPool,
} from "./pool.js";

const sites =
  /\b(sqlx?|otelsql|gorm|ent|stdlib)\.(Must)?(Open|Connect)\w*\(|pgxpool\.(New|Connect|ParseConfig)|mongo\.(Connect|NewClient)\(|\.(SetMaxOpenConns|SetMaxPoolSize|ApplyURI)\(|\.MaxConns\b/;

/** The call that made a handle, however many methods lie between. */
function origins(value: Value | undefined): Call[] {
  return value?.kind === "unknown" && value.call ? [value.call, ...origins(value.call.receiver)] : [];
}

/** The last value that a setter gives to the handle from `made`. A setter whose handle was lost may be for any. */
function setOn(made: Call, setter: RegExp, calls: readonly Call[], roots: readonly Call[]): Value {
  const setters = calls.filter(({ name }) => setter.test(name));
  // One line may open several handles, so the very call is better evidence than its place.
  const own =
    setters.findLast(({ receiver }) => origins(receiver).includes(made)) ??
    setters.findLast(({ receiver }) => origins(receiver).some(({ place }) => place === made.place));
  const isRoot = (origin: Call) => roots.some(({ place }) => place === origin.place);
  const call = own ?? setters.findLast(({ receiver }) => !origins(receiver).some(isRoot));
  if (!call) return nothing;
  const value = firstStated(settle(call.args[0]), unknown("it is computed", [call.place]));
  const isConditional = call.branch && call.branch.fork !== made.branch?.fork && value.kind !== "unknown";
  return isConditional ? doubted(call) : value;
}

function poolsOf(calls: readonly Call[], search: Search): Pool[] {
  const opens = calls.filter(({ name }) =>
    /^(sqlx?|otelsql|gorm|ent|stdlib)\.(Must)?(Open|Connect)(DB|Context)?$/.test(name),
  );
  const configs = calls.filter(({ name }) => name === "pgxpool.ParseConfig");
  return calls.flatMap((call): Pool[] => {
    const [args, site] = [call.args.map(settle), { ...search, ...call }];
    const [dialect] = origins(args[0]);
    if (opens.includes(call)) {
      // GORM over a handle that is already open makes no second pool.
      if (dialect && origins(part(settle(dialect.args[0]), "Conn")).length > 0) return [];
      const url = dialect
        ? firstStated(part(settle(dialect.args[0]), "DSN"), settle(dialect.args[0]))
        : args.at(-1);
      const address = addressOf({ engine: engineOf(dialect?.name ?? textOf(args.at(-2))), url });
      return [pool(libraries.goSql, setOn(call, /\.SetMaxOpenConns$/, calls, opens), address, site)];
    }
    if (/^pgxpool\.(New|Connect)/.test(call.name)) {
      const config = call.name.endsWith("Config") ? (origins(args[1]).at(-1) ?? configs.at(-1)) : undefined;
      const address = addressOf({ engine: "postgres", url: config ? settle(config.args[0]) : args[1] });
      const coded = config ? setOn(config, /\.MaxConns=$/, calls, configs) : nothing;
      const made = pool(
        libraries.pgxpool,
        firstStated(coded, parameterOf(address, "poolmaxconns")),
        address,
        site,
      );
      return [{ ...made, setting: coded === nothing ? undefined : "MaxConns = N" }];
    }
    if (!/^mongo\.(Connect|NewClient)$/.test(call.name)) return [];
    const argument = (method: string) => settle(calls.findLast(({ name }) => name.endsWith(method))?.args[0]);
    return [mongoPool(argument(".SetMaxPoolSize"), argument(".ApplyURI"), site)];
  });
}

export const goPools: Finder = async (search) => {
  const { project, service, argv } = search;
  const program = await explore("go", /\.go$/, sites, search);
  const pools = [...poolsOf(program?.calls ?? [], search), ...failedPools(program?.failures)];
  // Each folder in cmd/ is a program of its own. One that the service does not name is an alternative to the others.
  const commandOf = ({ place }: Pool) => /(?:^|\/)cmd\/([^/]+)\//.exec(fileOf(place))?.[1];
  const names = [...argv.map((word) => textOf(word) ?? ""), service.image ?? "", service.name];
  const commands = [...new Set(pools.flatMap((made) => commandOf(made) ?? []))];
  const words = (name: string) => `-${name.replace(/[/:_]/g, "-")}-`;
  const [own] = names.flatMap((name) => commands.filter((command) => words(name).includes(words(command))));
  const chosen = pools.flatMap((made) => {
    const command = commandOf(made);
    if (command === undefined || command === own) return made;
    return own ? [] : { ...made, branch: { fork: "cmd/", arm: commands.indexOf(command) } };
  });
  if (chosen.length > 0) return chosen;

  const driver = project.dependencyLike(/lib\/pq|jackc\/pgx|go-sql-driver|gorm\.io\/driver|mongo-driver/);
  if (!driver) return [];
  const engine = /pq|pgx|postgres/.test(driver.name)
    ? "postgres"
    : /mongo/.test(driver.name)
      ? "mongodb"
      : "mysql";
  const site = { ...search, ...driver };
  const settings = /MaxOpenConns|MaxConns|MaxPoolSize/;
  if (engine === "mongodb") return [unseenPool(libraries.mongodb, engine, settings, site)];
  if (driver.name.includes("pgx")) return [unseenPool(libraries.pgxpool, engine, settings, site)];
  return [
    unknownPool(
      "no code was found that makes its pool",
      [driver.place],
      addressInEnvironment(search, engine),
    ),
  ];
};
