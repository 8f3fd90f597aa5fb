import { copy, numeric, orElse, spread, toBoolean, toNumber } from "./conversions.js";
import type { Environment } from "../model/environment.js";
import {
  type Call,
  firstStated,
  get,
  isStated,
  itemsOf,
  type Lazy,
  list,
  nothing,
  numberOf,
  option,
  scalar,
  settle,
  table,
  type Table,
  textAt,
  textOf,
  traced,
  unknown,
  type Value,
} from "../model/value.js";
import { format, truthOf } from "./operators.js";
import type { Language } from "./syntax.js";

/** What a program can see of the world. */
export interface World {
  readonly language: Language;
  readonly env: Environment;
  readonly cores: Value;
  readonly argv: readonly string[];
  /** What NestJS's ConfigService would answer. */
  readonly registry: Table;
}

export function environmentTable({ env }: World): Table {
  return { ...table(), rest: (name) => env.read(name) };
}

/** The environment as a schema library (zod, envalid, t3-env) gives it: with each field's default. */
function validated(schema: Value, { env }: World): Table {
  const defaultOf = (field: Value): Value => {
    if (field.kind !== "unknown" || !field.call) return nothing;
    const { name, args, receiver } = field.call;
    if (/\.(default|catch)$/.test(name)) return settle(args[0]);
    const option = settle(args[0]).kind === "table" ? get(args[0], "default") : nothing;
    return firstStated(option, defaultOf(receiver ?? nothing));
  };
  return { ...table(), rest: (name) => orElse(env.read(name), defaultOf(get(schema, name))) };
}

function schemaOf(value: Value | undefined): Value | undefined {
  if (value?.kind !== "unknown" || !value.call) return undefined;
  return value.call.name.endsWith(".object") ? settle(value.call.args[0]) : schemaOf(value.call.receiver);
}

function variable(call: Call, world: World): Value | undefined {
  const { args, named, receiver } = call;
  const name = textOf(args[0]);
  if (name === undefined || !/^\w+$/.test(name)) return undefined;
  // django-environ declares defaults up front: Env(POOL=(int, 5)).
  const declared = receiver?.kind === "unknown" ? get(receiver.call?.named, name, "1") : nothing;
  const value = orElse(world.env.read(name), firstStated(get(named, "default"), fallbackOf(call), declared));
  const cast = get(named, "cast");
  return cast.kind === "unknown" && cast.name === "bool" ? toBoolean(value) : value;
}

function databaseUrl(url: Value, options: Table): Table {
  return table([...options.entries, ["URL", url]], url.from);
}

type Rule = (call: Call, first: Value, world: World) => Value | undefined;

/** The functions of standard and configuration libraries that stand between a file and a figure. */
const rules: [RegExp, Rule][] = [];
const rule = (name: RegExp, result: Rule) => rules.push([name, result]);

/** A rule that leaves an unknown argument as it is. */
const ofKnown = (name: RegExp, result: Rule) =>
  rule(name, (call, first, world) => (first.kind === "unknown" ? first : result(call, first, world)));

const numbers =
  /^(Number|parseInt|parseFloat|Number\.parse\w+|u?int\d*|float(64)?|Integer|Integer\.(parseInt|valueOf)|[iI]nt(32)?\.Parse|Convert\.ToInt32|String\.to_integer|cast\.ToInt\d*)$/;
const identities =
  /^(String|str|Object\.freeze|encodeURIComponent|urllib\.parse\.quote\w*|url\.QueryEscape|strings\.TrimSpace|copy\.\w*copy|.*\.defineConfig|functools\.(lru_)?cache(\(\))?)$/;
const processors =
  /(cpu_count|availableParallelism|^runtime\.(NumCPU|GOMAXPROCS)|processor_count|Etc\.nprocessors|schedulers_online|availableProcessors)$/;
const variables =
  /^(os\.[gG]etenv|getenv(_docker)?|env|System\.(get_env|fetch_env!|getenv)|Deno\.env\.get|Environment\.GetEnvironmentVariable|decouple\.config|(environs?\.Env|starlette\.config\.Config)\(\)(\.(int|str|get))?)$/;

rule(numbers, (_, first) => toNumber(first));
rule(/^strconv\.(Atoi|ParseU?[iI]nt)$/, (_, first) =>
  list([toNumber(first), first.kind === "nothing" || textOf(first) === "" ? scalar("error") : nothing]),
);
rule(identities, (_, first) => first);
ofKnown(/^(bool|Boolean)$/, (_, first, { language }) => scalar(truthOf(first, language) ?? false));
ofKnown(/^(Number\.)?isNaN$/, (_, first) => scalar(numberOf(first) === undefined));
ofKnown(/^(Number\.)?is(Finite|Integer|SafeInteger)$/, (_, first) => scalar(numberOf(first) !== undefined));
rule(/^typeof$/, (_, first) =>
  isPlain(first) ? scalar(first.kind === "scalar" ? typeof first.value : "undefined") : undefined,
);
ofKnown(/^len$/, (_, first) => (isPlain(first) ? scalar((textOf(first) ?? "").length) : undefined));
rule(/^(math\.)?(max|min)$/i, ({ name, args }) => {
  const values = args.map(settle).flatMap((arg) => (arg.kind === "list" ? itemsOf(arg) : arg));
  return numeric(values, /max$/i.test(name) ? Math.max : Math.min);
});
rule(/^(math\.)?(floor|trunc)$/i, (_, first) => numeric([first], Math.floor));
rule(/^(math\.)?ceil$/i, (_, first) => numeric([first], Math.ceil));
rule(/^(math\.)?round$/i, (_, first) => numeric([first], Math.round));
rule(processors, (_, __, { cores }) => cores);
rule(/^os\.cpus$/, (_, __, { cores }) => table([["length", cores]]));
rule(variables, (call, _, world) => (call.args.length > 0 ? variable(call, world) : environmentTable(world)));
rule(/^environs?\.Env\(\)\.bool$/, (call, _, world) => toBoolean(variable(call, world) ?? nothing));
rule(/(^|\.)(config(Service)?|cfg|cs|env)\.get(OrThrow)?$/i, configured);
rule(/^os\.LookupEnv$/, (call, _, world) => {
  const value = variable(call, world);
  return value && list([value, value.kind === "unknown" ? value : scalar(value.kind !== "nothing")]);
});
rule(/^failure$/, (_, first) => (first.kind === "unknown" ? nothing : first));
rule(/^cmp\.Or$/, ({ args }) => args.map(settle).find((value) => truthOf(value, "go") !== false));
rule(/^p?flag\.(Int\d*|String)$/, ({ args }, first, { argv }) => {
  const at = argv.findIndex((word) => /^--?([^=]*)/.exec(word)?.[1] === (textOf(first) ?? ""));
  return at < 0
    ? settle(args[1])
    : scalar(/=(.*)/.exec(argv[at] ?? "")?.[1] ?? argv[at + 1] ?? "", first.from);
});
rule(/^fmt\.Sprintf$/, ({ args }, first) => format(first, /%[sdvq]/, args.slice(1).map(settle)));
rule(/^struct$/, ({ args }, type) => {
  const made = copy(type);
  if (args.length > 1) return spread(made.kind === "table" ? made : table(), settle(args[1]));
  return made.kind === "table" ? made : unknown("it is filled in at run time", type.from);
});
rule(/^dict$/, ({ named }, first) => spread(spread(table(), first), named));
rule(/^Object\.assign$/, ({ args }, first) =>
  first.kind === "table" ? args.slice(1).map(settle).reduce(spread, first) : first,
);
rule(/^(config_env|Mix\.env)$/, () => scalar("prod"));
rule(/^Rails\.env$/, (_, __, { env }) => env.read("RAILS_ENV"));
rule(/^dj_database_url\.parse$/, ({ named }, first) => databaseUrl(first, named));
rule(/^dj_database_url\.config$|\.Env\(\)\.(dj_)?db(_url)?$/, ({ named }, first, { env }) => {
  const url = env.read(textOf(first) ?? textAt(named, "env") ?? "DATABASE_URL");
  return databaseUrl(orElse(url, get(named, "default")), named);
});
rule(/(Dsn|Url)\.build$|\.URL\.create$/, ({ named }, first) => {
  const scheme = firstStated(first, option(named, "scheme", "drivername"));
  const rest = [option(named, "username", "user"), get(named, "host"), option(named, "database", "path")];
  return format(scalar("%://%@%/%"), /%/, [scheme, ...rest]);
});
rule(/^(pydantic\w*|dataclasses)\.[fF]ield$/, ({ named }, first) => ({
  ...firstStated(first, get(named, "default")),
  alias: option(named, "validation_alias", "alias", "env"),
}));
rule(/\.(Settings)?ConfigDict$/, ({ named }) => named);
rule(/^zod\b.*\.(safeP|p)arse$/, ({ name, receiver }, _, world) => {
  const data = validated(schemaOf(receiver) ?? unknown("its schema cannot be read"), world);
  return name.endsWith("safeParse") ? table(Object.entries({ success: scalar(true), data })) : data;
});
rule(/^envalid\.cleanEnv$/, ({ args }, _, world) => validated(settle(args[1]), world));
rule(/\.createEnv$/, (_, first, world) => validated(get(first, "server"), world));
rule(/\.registerAs$/, ({ args }, first, { registry }) => {
  registry.entries.set(textOf(first) ?? "", () => invoked(args[1]));
  return settle(args[1]);
});
rule(/\.ConfigModule\.forRoot$/, (_, first, { registry }) => {
  const loaded = itemsOf(get(first, "load")).map(invoked);
  registry.rest = (key) => firstStated(...loaded.map((config) => get(config, key)));
  return nothing;
});

function isPlain({ kind }: Value): boolean {
  return kind === "scalar" || kind === "nothing";
}

function invoked(routine: Lazy | undefined): Value {
  const settled = settle(routine);
  return settled.kind === "routine" ? settled.invoke([]) : settled;
}

function configured(call: Call, key: Value, world: World): Value | undefined {
  const path = textOf(key) ?? "";
  if (/^[A-Z][A-Z\d_]+$/.test(path)) return variable(call, world);
  const found = get(world.registry, ...path.split("."));
  return isStated(found) ? orElse(found, fallbackOf(call)) : undefined;
}

/** A table in that place is NestJS's `{ infer: true }`. */
function fallbackOf({ args }: Call): Value {
  return settle(args[1]).kind === "table" ? nothing : settle(args[1]);
}

/** The result of a call that we understand, else undefined. */
export function callBuiltin(call: Call, world: World): Value | undefined {
  const result = rules.find(([pattern]) => pattern.test(call.name))?.[1](call, settle(call.args[0]), world);
  return result && result.kind !== "table" ? traced(result, [call.place]) : result;
}
