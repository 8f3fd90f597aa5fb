import { FairgateError } from "../core/errors.js";
import type { Facts } from "./verdict/advice.js";
import { budgetOf } from "./budgets/budget.js";
import { outsideServer } from "./budgets/recognize.js";
import type { Server } from "./budgets/server.js";
import { type Client, clientOf } from "./demand/clients.js";
import type { Replan } from "./verdict/fix.js";
import { discover, undeployed } from "./deployments/discover.js";
import { readManifests } from "./deployments/manifests.js";
import { signOfDeployment, together } from "./deployments/unread.js";
import { figure } from "./model/figure.js";
import type { Document } from "./files/document.js";
import { Folder } from "./files/folder.js";
import { type Context, type Deployment, type Engine, looseService, type Service } from "./model/model.js";
import { Notes } from "./model/notes.js";
import { addedClients, type Overrides, overridesName, readOverrides, stated } from "./demand/overrides.js";
import { nowhere, parseAddress } from "./pools/address.js";
import { Projects } from "./pools/projects.js";
import { assess, type Report, reportOn } from "./verdict/report.js";
import { engineOfServer, isLocal, route } from "./demand/routing.js";
import { type Survey, Surveyor } from "./demand/survey.js";
import {
  entriesOf,
  fileOf,
  firstStated,
  get,
  itemsOf,
  nothing,
  scalar,
  textOf,
  unknown,
} from "./model/value.js";
import { worstOf } from "./verdict/verdict.js";

// The build bundles this folder with its parsers, so the command imports from this file alone.
export { decode, Document } from "./files/document.js";
export { overridesName };

export interface PlanOptions extends Facts {
  /** Without it, no file is read. */
  readonly folder?: string;
  /** Rendered manifests, in place of the folder's deployments. The folder still supplies the source. */
  readonly manifests?: Document;
  readonly appCores?: number;
  readonly maxConnections?: number;
  /** A live server, whose budget replaces the files'. */
  readonly db?: string;
  /** A service that is in no file. */
  readonly extra?: { readonly processes: number; readonly pool: number };
}

export async function plan(options: PlanOptions): Promise<Report> {
  const notes = new Notes();
  const plain = new Folder(options.folder, notes);
  if (options.folder !== undefined && !plain.isFolder("."))
    throw new FairgateError("FAIRGATE_CONFIG", `${options.folder} is not a folder.`);
  const overrides = readOverrides(plain.isFile(overridesName) ? plain.read(overridesName) : undefined);
  const excluded = itemsOf(get(overrides, "exclude")).flatMap((path) => textOf(path) ?? []);
  const folder = new Folder(options.folder, notes, excluded);
  const flagged = options.appCores === undefined ? nothing : scalar(options.appCores, ["--app-cores"]);
  const unsaid = unknown("it depends on the cores, which --app-cores gives");
  const cores = firstStated(flagged, get(overrides, "appCores"), unsaid);
  const context: Context = { folder, notes, cores, nested: new Set() };
  const live = options.db === undefined ? undefined : await liveServer(options.db);

  const deployments = options.manifests
    ? readManifests([options.manifests], context)
    : await discover(context);
  const { surveys, lent, names } = await surveyAll(deployments, options, overrides, context);
  const added = [...addedClients(overrides, names), ...flaggedClients(options, live?.engine)];
  const databases = surveys.flatMap((survey) => {
    const all = [...survey.clients, ...added];
    const routes = route({ ...survey, clients: all }, lent, context);
    if (live && routes.size === 0) routes.set(outsideServer(live.host, live.engine, context), []);
    const probed = live && matching([...routes.keys()], live, notes);
    return [...routes].map(([found, clients]) => {
      const own = get(overrides, "databases", found.name);
      const flag =
        options.maxConnections && !found.pooler
          ? figure(options.maxConnections, ["--max-connections"])
          : undefined;
      const seen = found === probed ? live?.seenBy(clients) : undefined;
      const caseOf = (server: Server, members: readonly Client[]) => ({
        server: seen ? { ...server, logins: [] } : server,
        clients: members,
        budget:
          seen?.budget ?? budgetOf(server, flag ?? stated(own, "maxConnections"), stated(own, "reserved")),
      });
      const replan: Replan = (changes) => {
        const replaced = new Map(changes.flatMap(({ client }) => (client ? [client] : [])));
        const edit = (server: Server): Server => {
          const edits = changes.flatMap(({ setting }) =>
            server.pooler && setting && setting.of === server.service
              ? [[setting.name, scalar(setting.size)] as const]
              : [],
          );
          return edits.length > 0 ? { ...server, settings: new Map([...server.settings, ...edits]) } : server;
        };
        const changed = { ...survey, clients: all.map((client) => replaced.get(client) ?? client) };
        const again = [...route(changed, lent, context, edit)].find(
          ([{ name, kind }]) => name === found.name && kind === found.kind,
        );
        // The plan's own connections are the ones that the change would shrink.
        const others = seen?.groups.filter(({ user }) =>
          clients.every(({ address }) => (address.user ?? user) !== user),
        );
        return again ? assess(caseOf(...again), others).verdict : "unknown";
      };
      const subject = caseOf(found, clients);
      if (!found.service && subject.budget.from.length === 0 && typeof subject.budget.value === "number")
        notes.assume(
          `No file configures ${found.name}, so it has the default budget. --max-connections or --db gives its own.`,
        );
      const fact = (key: "cores" | "spindles" | "memoryMb") =>
        options[key] ?? (stated(own, key)?.value as number | undefined);
      const facts = {
        ...options,
        cores: fact("cores"),
        spindles: fact("spindles"),
        memoryMb: fact("memoryMb"),
      };
      return reportOn({ ...subject, facts, replan }, survey.name, seen?.groups, context);
    });
  });
  for (const [name, entry] of entriesOf(get(overrides, "databases")))
    if (!databases.some((database) => database.name === name))
      notes.assume(`${entry.from.join()} names the database ${name}, which nothing uses.`);
  const [assumptions, problems] = [[...notes.assumptions], [...notes.problems.values()]];
  return {
    version: 1,
    verdict: worstOf(databases.map(({ verdict }) => verdict)),
    databases,
    assumptions,
    problems,
  };
}

/** A deployment with servers and no clients, such as a Compose file for laptops, lends them to the others. */
async function surveyAll(
  deployments: Deployment[],
  options: PlanOptions,
  overrides: Overrides,
  context: Context,
) {
  const surveyor = new Surveyor(deployments, new Projects(context), overrides, context);
  const names = new Set<string>();
  const surveys: Survey[] = [];
  const survey = async (deployment: Deployment, isFallback = false) => {
    for (const { name } of deployment.services) names.add(name);
    return { ...(await surveyor.survey(deployment)), isFallback };
  };
  const hasLoad = ({ clients, unread }: Survey) => clients.length > 0 || unread.length > 0;
  const unreadable = deployments.filter(({ services, unread }) => services.length === 0 && unread.length > 0);
  for (const deployment of deployments)
    if (!context.nested.has(deployment.name) && !unreadable.includes(deployment))
      surveys.push(await survey(deployment));
  const [doubt] = together(unreadable.flatMap(({ unread }) => unread));
  if (doubt) {
    // Of deployments that cannot be read at all, the source still tells the database and the pool.
    const suffix = fileOf(doubt.from[0] ?? "").replace(/\/.*/, "");
    const own = (service: Service) =>
      names.has(service.name) ? { ...service, name: `${service.name}@${suffix}` } : service;
    const name = unreadable.map((deployment) => deployment.name).join(", ");
    const [stranger, services] = [
      own(looseService("app", doubt.from[0] ?? "", doubt)),
      undeployed(context, doubt).services.map(own),
    ];
    const found = await survey({ name, services, unread: [] }, true);
    // Source that uses no database needs none, unless another deployment shows that there is one.
    const mayUse =
      found.applications === 0 || surveys.some((other) => hasLoad(other) || other.servers.length > 0);
    const isEmpty = found.clients.length === 0 && mayUse;
    if (isEmpty) names.add(stranger.name);
    surveys.push(isEmpty ? { ...found, clients: surveyor.unseen(stranger) } : found);
  } else if (!options.manifests && !surveys.some((other) => hasLoad(other) || other.applications > 0))
    surveys.push(await survey(undeployed(context, signOfDeployment(context)), true));

  const loaded = surveys.filter(hasLoad);
  const idle = surveys.filter((other) => !hasLoad(other) && other.servers.length > 0);
  const some = loaded.slice(0, 6).map(({ name }, index) => (index < 5 ? name : "…"));
  if (loaded.length > 1)
    context.notes.assume(`These are alternatives, and are not added up: ${some.join("; ")}.`);
  // Where the application's own deployment has a server, another's is for some other purpose.
  const [lender] = loaded.some(({ servers }) => servers.length > 0) ? [] : idle;
  if (loaded.length > 0) return { surveys: loaded, lent: lender?.servers ?? [], names };
  if (idle.length === 0)
    idle.push({ name: "no files", servers: [], clients: [], unread: [], applications: 0 });
  return { surveys: idle, lent: [], names };
}

function flaggedClients({ extra }: PlanOptions, engine: Engine | undefined): Client[] {
  if (!extra) return [];
  const service = { ...looseService("(flags)", "--processes", figure(1)), drains: true };
  const pool = { size: figure(extra.pool, ["--pool"]), address: { ...nowhere, engine }, place: "--pool" };
  return [clientOf(service, pool, { processes: figure(extra.processes, ["--processes"]) })];
}

async function liveServer(url: string) {
  const { label, engine, server, login, groups } = await (
    await import("../servers/connections.js")
  ).readLive(url);
  const { hosts, user } = parseAddress(scalar(url));
  return {
    label,
    host: hosts[0] ?? "",
    engine,
    /** The login's own limit holds unless a client is known to use another. Other users do not count against it. */
    seenBy(clients: readonly Client[]) {
      const isOwn =
        login.connections < server.connections &&
        clients.every(({ address }) => (address.user ?? user) === user);
      const { connections, basis } = isOwn ? login : server;
      return {
        budget: figure(Number.isFinite(connections) ? connections : "unbounded", [label], basis),
        groups: groups.filter((group) => !isOwn || group.user === user),
      };
    },
  };
}

/** A live server is often reached through a tunnel, so the only one of its engine matches under any name. */
function matching(servers: Server[], live: Awaited<ReturnType<typeof liveServer>>, notes: Notes) {
  const candidates = servers.filter((server) => !server.pooler && engineOfServer(server) === live.engine);
  const host = isLocal(live.host) ? live.host.replace(/^.*?(?=:\d+$|$)/, "localhost") : live.host;
  const named = [host, host.replace(/:\d+$/, "")]
    .map((name) => candidates.find((server) => server.name === name || server.service?.hosts?.includes(name)))
    .find(Boolean);
  const found = named ?? (candidates.length === 1 ? candidates[0] : undefined);
  const all = servers.map(({ name }) => name).join(", ");
  if (!found && all) notes.problem(live.label, `matches none of ${all}, so its budget was not used`);
  return found;
}
