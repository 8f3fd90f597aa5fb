import { posix } from "node:path";
import type { Workers } from "../commands/workers.js";
import { runtimeOf } from "../deployments/images.js";
import type { Environment } from "../model/environment.js";
import { weight } from "../model/figure.js";
import { Document } from "../files/document.js";
import { readDotenv } from "../files/dotenv.js";
import { within } from "../files/folder.js";
import type { Context, Service } from "../model/model.js";
import { nothing, unknown } from "../model/value.js";
import { type Address, engineOf, nowhere, parameterOf } from "./address.js";
import { dotnetPools } from "./dotnet.js";
import { elixirPools } from "./elixir.js";
import { goPools } from "./go.js";
import { jvmPools } from "./jvm.js";
import { libraries, unreadLibraries } from "./libraries.js";
import { nodePools } from "./node.js";
import { phpPools } from "./php.js";
import {
  addressInEnvironment,
  failedPools,
  type Finder,
  mentionsDatabase,
  mongoPool,
  type Pool,
  pool,
  type Search,
  unknownPool,
} from "./pool.js";
import type { Project, Stack } from "./project.js";
import { pythonPools } from "./python.js";
import { rubyPools } from "./ruby.js";
import { volumesOf } from "../files/mounts.js";

const finders: Record<Stack, Finder> = {
  node: nodePools,
  python: pythonPools,
  ruby: rubyPools,
  go: goPools,
  jvm: jvmPools,
  dotnet: dotnetPools,
  elixir: elixirPools,
  php: phpPools,
  other: () => Promise.resolve([]),
};

const drivers =
  /^(pg|postgres|mysql2?|psycopg[\w-]*|asyncpg|pymysql|mysqlclient|trilogy|postgresql|mysql-connector.*|mariadb.*|.*lib\/pq|.*\/pgx.*|.*\/mysql)$/;

/** The pools in each of these processes. */
export async function poolsOf(workers: Workers, service: Service, project: Project, context: Context) {
  const env = withDotenv(workers.env, service, project, context);
  const whole: Search = { env, argv: workers.argv, service, project, context };
  const runtime = runtimeOf(service.baseImage ?? service.image);
  const stack =
    workers.stack ?? impliedStack(whole) ?? (runtime && project.stacks.has(runtime) ? runtime : undefined);
  const stacks = stack ? [stack] : [...project.stacks];
  const found: Pool[] = [];
  for (const one of stacks) found.push(...(await poolsIn(one, { ...whole, project: project.in(one) })));
  const only = stacks.length === 1 && stacks[0] ? project.in(stacks[0]) : project;
  const pools =
    found.length > 0 ? found : unsourced({ ...whole, project: only.dependencies.size > 0 ? only : project });
  return pools.filter(({ address }) => address.engine !== "other");
}

async function poolsIn(stack: Stack, search: Search): Promise<Pool[]> {
  const { project } = search;
  const address = addressInEnvironment(search);
  let found = await finders[stack](search);
  const driver = project.dependencyLike(drivers);
  // SQLite is only the fallback of code that has a driver, on a platform that supplies the URL.
  const isFallback = driver && found.length > 0 && found.every((made) => made.address.engine === "other");
  if (isFallback && search.service.platform === "host") {
    const env = search.env.withDefaults([["DATABASE_URL", unknown("the platform sets DATABASE_URL")]]);
    found = await finders[stack]({ ...search, env });
  }
  const foreign = project.dependencyLike(unreadLibraries);
  if (foreign) {
    // A pool that only a manifest suggests is this library's own driver.
    found = found.filter(({ place }) => !/(package\.json|\.(txt|toml|mod|xml|gradle|kts)):\d+$/.test(place));
    found.push(unknownPool(`the settings of ${foreign.name} are not read`, [foreign.place]));
  }
  const engine = engineOf(driver?.name.replace(/.*lib\/pq|.*pgx.*/, "postgres"));
  // A pool to another engine does not explain a driver that is given a server.
  const isElsewhere = address.hosts.length > 0 && address.engine !== "mongodb";
  if (driver && found.every((made) => isElsewhere && made.address.engine === "mongodb"))
    found.push(unknownPool("it has a database driver, but no pool was found", [driver.place]));
  return chosenEngine(largestBranches(distinct(found), search), address).map(
    ({ address: own, ...made }, _, all) => {
      // A lone pool whose address could not be followed has the one that the environment names.
      const isLone = all.length === 1 && own.hosts.length === 0 && address.hosts.length > 0;
      const isSame = (own.engine ?? address.engine) === (address.engine ?? own.engine);
      const to = own === nowhere ? address : isLone && isSame ? { ...own, hosts: address.hosts } : own;
      return { ...made, address: { ...to, engine: to.engine ?? address.engine ?? engine } };
    },
  );
}

/** Code for several SQL engines, with no host for any, uses one. Unless the environment tells which, none is proved. */
function chosenEngine(pools: Pool[], named: Address): Pool[] {
  const open = pools.filter(
    ({ address }) => address.hosts.length === 0 && (address.engine ?? "mongodb") !== "mongodb",
  );
  const engines = new Set(open.map(({ address }) => address.engine));
  if (engines.size < 2) return pools;
  if (named.engine && engines.has(named.engine))
    return pools.filter((made) => !open.includes(made) || made.address.engine === named.engine);
  const doubt = { least: 0, note: "no file tells which engine it uses" };
  const isDoubtful = (made: Pool) => open.includes(made) && made.size.value !== "unknown";
  return pools.map((made) => (isDoubtful(made) ? { ...made, size: { ...made.size, ...doubt } } : made));
}

/** An image with no source here may still show what it is. */
function impliedStack({ service, env, project }: Search): Stack | undefined {
  if (/wordpress|(^|\/)php\b/.test(service.baseImage ?? service.image ?? "")) return "php";
  return project.stacks.size === 0 && env.all().some(([name]) => /^SPRING_DATASOURCE_HIKARI_MAX/.test(name))
    ? "jvm"
    : undefined;
}

/** What can be said of a process whose pool was not found. */
function unsourced(search: Search): Pool[] {
  const { project, service, env, context } = search;
  const address = addressInEnvironment(search);
  if (project.failures.length > 0) return failedPools(project.failures).map((made) => ({ ...made, address }));
  // Given an address and the source to use it, it may have a driver that we do not know.
  if (project.dependencies.size > 0 && !project.stacks.has("other")) {
    const names = /(DATABASE|DB|PG|POSTGRES|MYSQL|MONGO)\w*(UR[LI]|HOST|SERVER|DSN)/;
    const uses =
      address.hosts.length > 0 && project.mention(/\.([cm]?[jt]s|py|go|rb|ex|java|kt|cs|php)$/, names);
    return uses
      ? [unknownPool("it reads a database's address, with a library that is not known", [uses], address)]
      : [];
  }
  // These parameters mean something to just one library each.
  const site = { ...search, place: address.from[0] ?? service.place };
  if (address.parameters.has("maxpoolsize") && address.engine === "mongodb")
    return [mongoPool(nothing, address, site)];
  const { prisma, pgxpool, npgsql } = libraries;
  for (const [name, library] of Object.entries({
    connectionlimit: prisma,
    poolmaxconns: pgxpool,
    maximumpoolsize: npgsql,
  }))
    if (address.parameters.has(name)) return [pool(library, parameterOf(address, name), address, site)];
  const isLost = service.folder !== undefined && !context.folder.isFolder(service.folder);
  if (mentionsDatabase(env) || isLost || (env.hidden && service.folder === undefined))
    return [unknownPool("its source is not in the folder", [service.place], address)];
  return [];
}

/** An application that loads `.env` itself gets from it what nothing else sets. */
function withDotenv(env: Environment, service: Service, project: Project, { folder, notes }: Context) {
  const loaders =
    /dotenv|^(@nestjs\/config|@prisma\/client|next|laravel\/framework|python-decouple|django-environ|environs|pydantic-settings)$/;
  if (!project.dependencyLike(loaders)) return env;
  const ignored = folder.text(within(service.folder ?? project.folder, ".dockerignore"));
  const isCopied = service.folder !== undefined && !/^(\*\*\/)?\*?\.env\*?\s*$/m.test(ignored);
  const isMounted = volumesOf(service).mounts?.some(
    (mount) => "source" in mount && mount.source === project.folder,
  );
  const file = folder.read(service.dotenv ?? posix.join(project.folder, ".env"));
  // An image that is built elsewhere does not get this machine's file.
  const isShipped = service.platform !== "container" || isMounted === true || isCopied || service.dotenv;
  if (!(file instanceof Document) || !isShipped) return env;
  notes.assume(`${file.path} is taken to be loaded in production, for what nothing else sets.`);
  return env.withDefaults(readDotenv(file));
}

/** A function that was followed twice made the same pool twice. */
function distinct(pools: readonly Pool[]): Pool[] {
  const site = ({ place, part, copy, size }: Pool) => [place, part, copy, size.value].join("\0");
  const key = ({ hosts, database, user }: Address) => [hosts, database, user].join("\0");
  // Followed once with no caller, it lacks the address that a caller gave it.
  const placed = new Set(pools.filter(({ address }) => address.hosts.length > 0).map(site));
  const kept = pools.filter((made) => made.address.hosts.length > 0 || !placed.has(site(made)));
  return [...new Map(kept.map((made) => [site(made) + key(made.address), made])).values()];
}

/** Of pools that exclude each other, the largest is counted. Only the smallest is proved. */
function largestBranches(pools: readonly Pool[], { context }: Search): Pool[] {
  return pools.flatMap((made) => {
    const { branch, size } = made;
    const arms = new Map<number, number>();
    for (const { branch: other, size: its, address } of pools)
      if (other && other.fork === branch?.fork && address.engine !== "other")
        arms.set(other.arm, (arms.get(other.arm) ?? 0) + weight(its.value));
    const [largest, ...others] = [...arms].sort((a, b) => b[1] - a[1]);
    if (!branch || others.length === 0) return made;
    context.notes.assume(`No file tells which branch of ${branch.fork} runs, so the larger pool is counted.`);
    const least = Math.min(...arms.values());
    if (largest?.[0] !== branch.arm) return [];
    const note = `it depends on the condition at ${branch.fork}`;
    return least < weight(size.value) && size.value !== "unknown"
      ? { ...made, size: { ...size, least, note } }
      : made;
  });
}
