/** Sorts a deployment's services into servers and clients. */
import { imageName, recognize } from "../budgets/recognize.js";
import type { Server } from "../budgets/server.js";
import { type Client, clientOf } from "./clients.js";
import { workersOf } from "../commands/launch.js";
import { withImage } from "../deployments/dockerfile.js";
import { locate, type Located } from "../deployments/project-folders.js";
import { foreign, stock } from "../deployments/images.js";
import { together } from "../deployments/unread.js";
import { type Figure, figure } from "../model/figure.js";
import type { Context, Deployment, Service } from "../model/model.js";
import { adjustPools, adjustService, type Overrides } from "./overrides.js";
import { parseAddress } from "../pools/address.js";
import { poolsOf } from "../pools/find.js";
import { addressInEnvironment, type Pool, unknownPool } from "../pools/pool.js";
import { Project } from "../pools/project.js";
import type { Projects } from "../pools/projects.js";
import { fileOf, textOf } from "../model/value.js";

export interface Survey {
  readonly name: string;
  readonly servers: readonly Server[];
  readonly clients: readonly Client[];
  readonly unread: readonly Figure[];
  /** The services that run code from the folder, whether or not they use a database. */
  readonly applications: number;
  /** The pods in which a sidecar on localhost leads to a managed server. */
  readonly tunnels?: readonly (string | undefined)[];
  /** The hosts of its services, servers or not. */
  readonly hosts?: readonly string[];
  /** No file deploys these clients. */
  readonly isFallback?: boolean;
}

export class Surveyor {
  /** Where each image is built, as any Compose file tells. */
  readonly #builds = new Map<string, Service>();

  constructor(
    deployments: readonly Deployment[],
    private readonly projects: Projects,
    private readonly overrides: Overrides,
    private readonly context: Context,
  ) {
    for (const service of deployments.flatMap(({ services }) => services))
      if (service.image && service.dockerfile) this.#builds.set(imageName(service.image), service);
  }

  async survey({ name, services, unread }: Deployment): Promise<Survey> {
    const { context, projects, overrides } = this;
    const servers: Server[] = [];
    const clients: Client[] = [];
    const [unsorted, located]: [Service[], Located[]] = [[], []];
    /** Whether it is a server, or an image that holds no pool. */
    const isSorted = (service: Service) => {
      const server = recognize(service, context);
      const image = imageName(service.baseImage ?? service.image);
      if (typeof server === "object") return servers.push(server) > 0;
      if (!server && (!stock.test(image) || this.#isBuiltHere(service, image))) return false;
      clients.push(...this.#stated(service, []));
      if (addressInEnvironment(service).hosts.length > 0)
        context.notes.assume(`${service.name} is a stock image, and its few connections are not counted.`);
      return true;
    };
    for (const written of services) {
      const given = adjustService(written, overrides);
      const service = given?.dockerfile
        ? withImage(given, given.dockerfile, given.folder ?? ".", context)
        : given;
      if (!service || isSorted(service)) continue;
      const image = imageName(service.baseImage ?? service.image);
      if (foreign.test(image) && !this.#isBuiltHere(service, image)) located.push({ service });
      else unsorted.push(service);
    }
    // An image's Dockerfile may show it to be a server after all.
    for (const found of locate(unsorted, this.#builds, projects, context))
      if (unsorted.includes(found.service) || !isSorted(found.service)) located.push(found);

    const homes = new Set(located.flatMap(({ home }) => home ?? []));
    const none = new Project(".", [], context);
    const launched = [];
    for (const { service, home, isDoubtful } of located) {
      let project = home === undefined ? none : projects.at(home, homes);
      let groups = await workersOf(service, project, context);
      // A Dockerfile that copies nothing, and starts no program that we know, installs somebody else's.
      if (service.copies?.length === 0 && !service.mounts?.length && !groups.some(({ stack }) => stack))
        project = none;
      const { processes } = service;
      if (processes) groups = groups.slice(0, 1).map((group) => ({ ...group, processes }));
      project.commands.push(...groups.map(({ argv }) => argv));
      launched.push({ service, project, groups, isDoubtful });
    }
    for (const { service, project, groups, isDoubtful } of launched) {
      for (const group of groups) {
        let pools = await poolsOf(group, service, project, context).catch((error: unknown) => {
          if (error instanceof RangeError)
            return [unknownPool("its code is nested too deeply to follow", [service.place])];
          throw error;
        });
        const owners = new Set(pools.map(({ place }) => projects.holding(fileOf(place))));
        if (owners.size > 1 && !projects.hasManifest(project.folder) && !owners.has(undefined))
          pools = [unknownPool(untied, [service.place], addressInEnvironment(service))];
        const isUnread =
          project.dependencies.size === 0 || (!group.stack && group.processes.value === "unknown");
        if (pools.length === 0 && isUnread)
          pools = suspected(service, servers, isDoubtful === true && servers.length > 0);
        const { hidden } = service.env;
        if (hidden && pools.some(({ size }) => size.value !== "unknown"))
          context.notes.assume(`${hidden.why}, and is taken not to size a pool by a library's own variable.`);
        clients.push(...adjustPools(pools, service, overrides).map((pool) => clientOf(service, pool, group)));
      }
      if (clients.at(-1)?.service !== service)
        context.notes.assume(
          `${service.name} is not counted: no use of PostgreSQL, MySQL or MongoDB was found in it.`,
        );
    }
    const applications = launched.filter(
      ({ project, groups }) => project !== none && groups.length > 0,
    ).length;
    const tunnels = services
      .filter(({ image }) => /(sql|gce)-?proxy/.test(imageName(image)))
      .map(({ pod }) => pod);
    const hosts = services.flatMap((service) => service.hosts ?? []);
    return { name, servers, clients, tunnels, hosts, unread: together(unread), applications };
  }

  /** The row of a service of which nothing is known but what fairgate.plan.yaml states. */
  unseen(written: Service): Client[] {
    const service = adjustService(written, this.overrides);
    return service ? this.#stated(service, [unknownPool("no source was found for it", [service.place])]) : [];
  }

  #stated(service: Service, pools: Pool[]): Client[] {
    const processes = service.processes ?? figure(1, [service.place]);
    return adjustPools(pools, service, this.overrides).map((pool) => clientOf(service, pool, { processes }));
  }

  /** A project's own image may be named like a stock one, or be built on one. */
  #isBuiltHere(service: Service, image: string): boolean {
    const command = [...(service.entrypoint ?? []), ...(service.command ?? [])].map(textOf).join(" ");
    if (service.baseImage)
      return (
        /^(busybox|alpine|debian|ubuntu)$/.test(image) ||
        /supervisord|php-fpm|[gu]\w+corn|uwsgi|\b(node|npm|python3?|java|dotnet) /.test(command)
      );
    return this.#builds.has(image) || this.projects.hasManifest(this.projects.named(image) ?? "\0");
  }
}

const untied = "nothing ties it to one of the projects here";

/** The servers whose hosts stand in a service's variables. */
export function serversNamedBy({ env }: Service, servers: readonly Server[]): Server[] {
  const texts = env.all().flatMap(([, value]) => [textOf(value), ...parseAddress(value).hosts]);
  const named = new Set(texts.map((host) => host?.replace(/:\d+$/, "")));
  return servers.filter(({ service }) => service?.hosts?.some((host) => named.has(host)));
}

/** A service with no source to read may be a client if its variables or its dependencies name a server. */
function suspected(service: Service, servers: readonly Server[], isDoubtful: boolean): Pool[] {
  const server =
    serversNamedBy(service, servers)[0] ?? servers.find(({ name }) => service.dependsOn?.includes(name));
  if (!server && !isDoubtful) return [];
  const address = addressInEnvironment(service);
  const hosts = server ? [server.service?.hosts?.[0] ?? server.name] : address.hosts;
  const why = server ? "it is given a server, and its code was not found" : untied;
  const made = unknownPool(why, [service.place], { ...address, hosts });
  return [{ ...made, size: { ...made.size, least: 0 } }];
}
