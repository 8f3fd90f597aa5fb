import { posix } from "node:path";
import type { Workers } from "../commands/workers.js";
import { runtimeOf } from "../deployments/images.js";
import type { Environment } from "../environment.js";
import { weight } from "../figure.js";
import { Document } from "../files/document.js";
import { readDotenv } from "../files/dotenv.js";
import { within } from "../files/folder.js";
import type { Context, Service } from "../model.js";
import { isStated, nothing, unknown } from "../value.js";
import { engineOf, parameterOf } from "./address.js";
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
export async function poolsOf(
  workers: Workers,
  service: Service,
  project: Project,
  context: Context,
): Promise<Pool[]> {
  const base = {
    env: withDotenv(workers.env, service, project, context),
    argv: workers.argv,
    service,
    context,
  };
  const runtime = runtimeOf(service.baseImage ?? service.image);
  const stack =
    workers.stack ??
    impliedStack({ ...base, project }) ??
    (runtime && project.stacks.has(runtime) ? runtime : undefined);
  const searches = (stack ? [stack] : [...project.stacks]).map(
    (one) => [one, { ...base, project: project.in(one) }] as const,
  );
  const found: Pool[] = [];
  for (const [one, search] of searches) found.push(...(await poolsIn(one, search)));
  const [, only] = searches.length === 1 ? (searches[0] ?? []) : [];
  const pools =
    found.length > 0 ? found : unsourced(only?.project.dependencies.size ? only : { ...base, project });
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
    found.push(unknownPool(`the settings of ${foreign.name} are not read`, [foreign.place], address));
  }
  const engine = engineOf(driver?.name.replace(/.*lib\/pq|.*pgx.*/, "postgres"));
  // A pool to another engine does not explain a driver that is given a server.
  const isExplained =
    found.length > 0 &&
    (address.hosts.length === 0 ||
      found.some((made) => made.address.engine !== "mongodb") ||
      address.engine === "mongodb");
  if (driver && !isExplained)
    found.push(unknownPool("it has a database driver, but no pool was found", [driver.place], address));
  return largestBranches(distinct(found), search).map((made) => ({
    ...made,
    address: { ...made.address, engine: made.address.engine ?? address.engine ?? engine },
  }));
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
  const site = { place: address.from[0] ?? service.place };
  if (project.failures.length > 0) return failedPools(project.failures).map((made) => ({ ...made, address }));
  const isRead = project.dependencies.size > 0 && !project.stacks.has("other");
  // Given an address and the source to use it, it may have a driver that we do not know.
  if (isRead) {
    const uses =
      address.hosts.length > 0
        ? project.mention(
            /\.([cm]?[jt]s|py|go|rb|ex|java|kt|cs|php)$/,
            /DATABASE_UR[LI]|DB_(HOST|URL)|MONGO\w*_UR[LI]/,
          )
        : undefined;
    return uses
      ? [unknownPool("it reads a database's address, with a library that is not known", [uses], address)]
      : [];
  }
  // These parameters mean something to just one library each.
  for (const [name, library] of [
    ["connectionlimit", libraries.prisma],
    ["poolmaxconns", libraries.pgxpool],
    ["maximumpoolsize", libraries.npgsql],
    ["maxpoolsize", libraries.mongodb],
  ] as const) {
    const size = parameterOf(address, name);
    if (!isStated(size)) continue;
    context.notes.assume(
      `The source of ${service.name} is not in the folder, so its URL's pool parameter is taken at its word.`,
    );
    return [
      library === libraries.mongodb
        ? { ...mongoPool(size, nothing, site, search), address }
        : pool(library, size, address, site, search),
    ];
  }
  const isLost = service.folder !== undefined && !context.folder.isFolder(service.folder);
  if (mentionsDatabase(env) || isLost || (env.hidden && service.folder === undefined))
    return [unknownPool("its source is not in the folder", [service.place], address)];
  return [];
}

/** An application that loads `.env` itself gets from it what nothing else sets. */
function withDotenv(
  env: Environment,
  service: Service,
  project: Project,
  { folder, notes }: Context,
): Environment {
  if (
    !project.dependencyLike(
      /dotenv|^(@nestjs\/config|@prisma\/client|next|laravel\/framework|python-decouple|django-environ|environs|pydantic-settings)$/,
    )
  )
    return env;
  const isLeftOut = /^(\*\*\/)?\*?\.env\*?\s*$/m.test(
    folder.text(within(service.folder ?? project.folder, ".dockerignore")),
  );
  const isMounted = service.mounts?.some(
    (mount) => "source" in mount && !mount.copied && mount.source === project.folder,
  );
  const file = folder.read(service.dotenv ?? posix.join(project.folder, ".env"));
  // An image that is built elsewhere does not get this machine's file.
  const isShipped =
    service.platform !== "container" ||
    isMounted === true ||
    service.dotenv !== undefined ||
    (service.folder !== undefined && !isLeftOut);
  if (!(file instanceof Document) || !isShipped) return env;
  notes.assume(`${file.path} is taken to be loaded in production, for what nothing else sets.`);
  return env.withDefaults(readDotenv(file));
}

/** A function that was followed twice made the same pool twice. */
function distinct(pools: readonly Pool[]): Pool[] {
  // Followed once with no caller, it lacks the address that a caller gave it.
  const isEcho = (made: Pool) =>
    made.address.hosts.length === 0 &&
    pools.some(
      ({ place, part, copy, size, address }) =>
        address.hosts.length > 0 &&
        place === made.place &&
        part === made.part &&
        copy === made.copy &&
        size.value === made.size.value,
    );
  const unique = new Map(
    pools
      .filter((made) => !isEcho(made))
      .map((made) => [
        JSON.stringify([
          made.place,
          made.part,
          made.copy,
          made.size.value,
          made.address.hosts,
          made.address.database,
          made.address.user,
        ]),
        made,
      ]),
  );
  return [...unique.values()];
}

/** Of pools that exclude each other, the largest is counted. */
function largestBranches(pools: readonly Pool[], { context }: Search): Pool[] {
  const total = (fork: string, arm: number) =>
    pools.reduce(
      (sum, { branch, size, address }) =>
        sum +
        (branch?.fork === fork && branch.arm === arm && address.engine !== "other" ? weight(size.value) : 0),
      0,
    );
  return pools.filter(({ branch }) => {
    if (!branch) return true;
    const { fork, arm } = branch;
    const beaten = pools.some(
      ({ branch: other }) =>
        other?.fork === fork && (total(fork, other.arm) - total(fork, arm) || arm - other.arm) > 0,
    );
    if (beaten)
      context.notes.assume(
        `The files do not tell which branch of ${fork} runs, so the one with the larger pool is counted.`,
      );
    return !beaten;
  });
}
