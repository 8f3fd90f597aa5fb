import { posix } from "node:path";
import { Environment } from "../environment.js";
import { type Figure, figure } from "../figure.js";
import { isAside } from "../files/folder.js";
import type { Context, Deployment, Service } from "../model.js";
import { isManifestOfPackage } from "../pools/project.js";
import { fileOf, unknown } from "../value.js";
import { isCompose, readComposeDeployments } from "./compose.js";
import { isDockerfile } from "./dockerfile.js";
import { isManifest, readManifests } from "./manifests.js";
import { isPm2, readPm2 } from "./pm2.js";
import { readProcfile } from "./procfile.js";
import { isServerless, readServerless } from "./serverless.js";
import { unreadAmong } from "./unread.js";

/** Every way to run the project that its files describe. */
export async function discover(context: Context): Promise<Deployment[]> {
  const { folder, notes } = context;
  const found = {
    compose: [] as string[],
    manifests: [] as string[],
    serverless: [] as string[],
    hosts: [] as Deployment[],
    others: [] as string[],
  };
  const files = folder.files().filter((path) => {
    // In a manifest's path, "spec" is Kubernetes' word and not RSpec's.
    const aside =
      isAside(/^(?!.*compose).*\.ya?ml$/.test(path) ? path.replace(/\bspecs?\b/g, "x") : path) ||
      /[.-](ci|e2e)\.ya?ml$/.test(path);
    if (aside && /compose[^/]*\.ya?ml$/.test(path))
      notes.assume(`${path} is taken to be for tests or examples, and was not read.`);
    return !aside;
  });
  for (const path of files) {
    const isYaml = /\.ya?ml$/.test(path) && !/lock\.ya?ml$/.test(path);
    const rendered = /^(.*\.ya?ml)\.(j2|te?mpl|tpl|template)$/.exec(path)?.[1];
    const isTemplate = rendered !== undefined && !folder.isFile(rendered);
    const text =
      isYaml || isTemplate || /(deploy|k8s|kube|manifest).*\.json$/.test(path) ? folder.glance(path) : "";
    if (/AWS::ECS::Service/.test(text)) found.others.push(path);
    else if (isYaml && isCompose(path, text)) found.compose.push(path);
    else if (isServerless(path, text)) found.serverless.push(path);
    else if (isManifest(path, text)) found.manifests.push(path);
    else if (/^Procfile(\.prod(uction)?)?$/.test(posix.basename(path)))
      found.hosts.push(readProcfile(path, context));
    else if (isPm2(path) && /\b(apps|script)\b/.test(folder.glance(path))) {
      found.hosts.push({ name: path, services: await readPm2(path, new Environment(), context), unread: [] });
    } else found.others.push(path);
  }
  // A repository's functions run together, however many files define them.
  const stacks = await Promise.all(found.serverless.map((path) => readServerless(path, context)));
  const functions = {
    name: found.serverless.join(" + "),
    services: stacks.flatMap((stack) => stack.services),
    unread: stacks.flatMap((stack) => stack.unread),
  };
  const deployments = [
    ...readComposeDeployments(found.compose, context),
    ...readManifests(
      found.manifests.map((path) => folder.read(path)),
      context,
    ),
    ...(stacks.length > 0 ? [functions] : []),
  ];
  const unread = unreadAmong(found.others, context);
  const name = unread.flatMap(({ from }) => from).join(", ");
  return [...deployments, ...found.hosts, ...(unread.length > 0 ? [{ name, services: [], unread }] : [])];
}

/**
 * What is left to go on where no file that we read deploys the application: its Dockerfiles, or just its source.
 * `doubt` names a file that may deploy it, with any number of copies and any variables.
 */
export function undeployed({ folder, notes }: Context, doubt?: Figure): Deployment {
  const files = folder.files().filter((path) => !isAside(path));
  const service = (home: string, place: string, instances: Figure, rest: Partial<Service>): Service => ({
    name: home === "." ? "app" : posix.basename(home),
    place,
    platform: "host",
    instances,
    drains: false,
    env: doubt
      ? new Environment().withHidden(
          unknown(`${fileOf(doubt.from[0] ?? "")} is not followed`, doubt.from.slice(0, 1)),
        )
      : new Environment(),
    folder: home,
    ...rest,
  });
  const oneOf = (path: string) => {
    if (doubt) return doubt;
    notes.assume(`No file says how many copies of ${path} run, so one is counted.`);
    return figure(1, [`${path}:1`], "assumed");
  };
  // Of a folder's several Dockerfiles, the one for production is meant.
  const rank = (path: string) =>
    /prod/.test(posix.basename(path)) ? 2 : posix.basename(path) === "Dockerfile" ? 1 : 0;
  const dockerfiles = new Map(
    files
      .filter(isDockerfile)
      .sort((a, b) => rank(a) - rank(b))
      .map((path) => [posix.dirname(path), path]),
  );
  if (dockerfiles.size > 0) {
    // Dockerfiles with no project beside them package the root's. Where the count is unknown, one row asks for it.
    const homes = new Set(files.filter(isManifestOfPackage).map((path) => posix.dirname(path)));
    const own = [...dockerfiles].filter(([home]) => homes.has(home) && (home === "." || !homes.has(".")));
    const isOne = doubt && own.length === 0;
    const nearest = [...dockerfiles].sort(([a], [b]) => a.length - b.length).slice(0, 1);
    const chosen = doubt ? (isOne ? nearest : own) : [...dockerfiles];
    const services = chosen.map(([home, path]) =>
      service(isOne ? "." : home, `${path}:1`, oneOf(path), { platform: "container", dockerfile: path }),
    );
    return { name: [...dockerfiles.values()].join(" + "), services, unread: [] };
  }
  const manifest = files
    .filter(isManifestOfPackage)
    .sort((a, b) => a.split("/").length - b.split("/").length)[0];
  const runner = files.find((path) =>
    /(^|\/)(gunicorn[._]conf(ig)?\.py|puma\.rb)$|(php-fpm|pool)\.d\/.*\.conf$|(^|\/)www\.conf$/.test(path),
  );
  const instances = runner
    ? oneOf(runner)
    : (doubt ?? figure("unknown", [], "no file says how many processes run"));
  const place = runner ?? manifest;
  return { name: "source", services: place ? [service(".", `${place}:1`, instances, {})] : [], unread: [] };
}
