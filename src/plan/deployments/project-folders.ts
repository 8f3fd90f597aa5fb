/** Decides which of the folder's projects a service runs. It gets one only on evidence. */
import { posix } from "node:path";
import { imageName } from "../budgets/recognize.js";
import { within } from "../files/folder.js";
import type { Context, Service } from "../model/model.js";
import { mentionsDatabase } from "../pools/pool.js";
import type { Projects } from "../pools/projects.js";
import { textOf } from "../model/value.js";
import { withImage } from "./dockerfile.js";
import { isOwnStyle, runtimeOf } from "./images.js";

export interface Located {
  readonly service: Service;
  /** Its project's folder. Without one, its source is not known to be here. */
  readonly home?: string;
  /** Its image looks like one of the project's own, though nothing says of which code. */
  readonly isDoubtful?: boolean;
}

const ownerOf = ({ image = "" }: Service) => image.slice(0, Math.max(0, image.lastIndexOf("/")));

/** `builds` has the service that builds each image, in any Compose file. */
export function locate(
  services: Service[],
  builds: Map<string, Service>,
  projects: Projects,
  context: Context,
) {
  const twinOf = (service: Service) =>
    service.folder === undefined ? builds.get(imageName(service.image)) : undefined;
  const tied = new Map(
    services.map((service) => [service, projectFolderOf(service, twinOf(service), projects)]),
  );
  const known = services.filter((service) => tied.get(service) !== undefined);
  const isKin = (service: Service) =>
    isOwnStyle(service.image) || (ownerOf(service) !== "" && known.map(ownerOf).includes(ownerOf(service)));

  // An image that nothing names is the only project's if it looks like it, and no other image has a better claim.
  const { only } = projects;
  const loose = services.filter((service) => !known.includes(service) && !runtimeOf(service.image));
  const given = loose.filter((service) => mentionsDatabase(service.env) || service.env.hidden);
  const isTaken = known.some((service) => tied.get(service) === only);
  const owners = new Set((given.length > 0 ? given : isTaken ? [] : loose).map(ownerOf));
  const isOnlys = (service: Service) =>
    known.some((other) => other.image === service.image && tied.get(other) === only) ||
    (given.includes(service)
      ? isKin(service) || (!isTaken && owners.size === 1 && !projects.hasName)
      : given.length === 0 && owners.size === 1 && isKin(service));

  const located: Located[] = [];
  for (const service of services) {
    let home = tied.get(service);
    if (home === undefined && only !== undefined && loose.includes(service) && isOnlys(service)) {
      context.notes.assume(`The image ${imageName(service.image)} is taken to be built from this folder.`);
      home = only;
    }
    if (home === undefined) {
      const isDoubtful = only === undefined ? projects.count > 1 : given.length === 0 && !isTaken;
      located.push({ service, isDoubtful: isDoubtful && isKin(service) });
      continue;
    }
    const twin = twinOf(service);
    const isBare = service.platform === "container" && !service.dockerfile && !runtimeOf(service.image);
    const file = isBare ? (twin?.dockerfile ?? dockerfileIn(home, service, projects)) : undefined;
    const base = service.folder ?? twin?.folder ?? home;
    const built = file ? withImage({ ...service, target: twin?.target }, file, base, context) : service;
    located.push({ service: built, home });
  }
  return located;
}

/** Its build context, its mount, the folder or project that is named like its image, or the one that its command starts. */
function projectFolderOf(
  service: Service,
  twin: Service | undefined,
  projects: Projects,
): string | undefined {
  const words = [...(service.entrypoint ?? []), ...(service.command ?? [])].map(textOf).join(" ");
  const mounted = service.mounts?.flatMap((mount) =>
    "source" in mount && !mount.copied && projects.hasManifest(mount.source) ? mount.source : [],
  )[0];
  const stated = service.folder ?? twin?.folder;
  const home =
    stated === undefined
      ? ((words || runtimeOf(service.image) ? mounted : undefined) ??
        (runtimeOf(service.image) ? undefined : projects.named(imageName(service.image))) ??
        projects.claimedBy(service.image ?? "", words))
      : projects.hasManifest(stated)
        ? stated
        : (mounted ?? projects.enclosing(stated));
  if (home === undefined) return isOwnStyle(service.image) ? projects.named(service.name) : undefined;

  // In a monorepo the context is the root, and the Dockerfile or the service's name tells the package.
  const dockerfile = service.dockerfile ?? twin?.dockerfile;
  const isParent = projects.isWorkspace(home) || !projects.hasManifest(home);
  const copied = new Set(service.copies?.flatMap((path) => projects.holding(path) ?? []));
  const inner = [
    dockerfile && posix.dirname(dockerfile),
    isParent && copied.size === 1 ? [...copied][0] : undefined,
    isParent ? projects.named(service.name) : undefined,
  ];
  const isInside = (folder: string) => home === "." || folder.startsWith(`${home}/`);
  return (
    inner.find((folder) => folder && folder !== home && projects.hasManifest(folder) && isInside(folder)) ??
    home
  );
}

function dockerfileIn(home: string, service: Service, { dockerfiles }: Projects): string {
  const prefix = home === "." ? "" : `${home}/`;
  const isNear = (path: string) =>
    path.startsWith(prefix) && /^(docker\/|build\/)?[^/]+$/.test(path.slice(prefix.length));
  const candidates = dockerfiles.filter(
    (path) => isNear(path) && !/dev|test|local/.test(posix.basename(path)),
  );
  const suffix = (path: string) => posix.basename(path).replace(/dockerfile|\./gi, "");
  const fits = (name: string) =>
    name !== "" && (imageName(service.image).endsWith(name) || name.startsWith("prod"));
  return (
    candidates.find((path) => fits(suffix(path))) ??
    candidates.find((path) => suffix(path) === "") ??
    within(home, "Dockerfile")
  );
}
