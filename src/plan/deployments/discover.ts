import { posix } from "node:path";
import { Environment } from "../model/environment.js";
import { type Figure, figure } from "../model/figure.js";
import { isAside } from "../files/folder.js";
import { type Context, type Deployment, looseService, type Service } from "../model/model.js";
import { isManifestOfPackage } from "../pools/project.js";
import { fileOf, unknown } from "../model/value.js";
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
  const [compose, manifests, serverless, others]: [string[], string[], string[], string[]] = [[], [], [], []];
  const hosts: Deployment[] = [];
  const files = folder.files().filter((path) => {
    // In a manifest's path, "spec" is Kubernetes' word and not RSpec's.
    const aside =
      isAside(/^(?!.*compose).*\.ya?ml$/.test(path) ? path.replace(/\bspecs?\b/g, "x") : path) ||
      /[.-](ci|e2e)\.ya?ml$/.test(path);
    if (aside && /^(?!\.github).*compose[^/]*\.ya?ml$/.test(path))
      notes.assume(`${path} is taken to be for tests or examples, and was not read.`);
    return !aside;
  });
  for (const path of files) {
    const isYaml = /\.ya?ml$/.test(path) && !/lock\.ya?ml$/.test(path);
    const rendered = /^(.*\.ya?ml)\.(j2|te?mpl|tpl|template)$/.exec(path)?.[1];
    const isTemplate = rendered !== undefined && !folder.isFile(rendered);
    const text =
      isYaml || isTemplate || /(deploy|k8s|kube|manifest).*\.json$/.test(path) ? folder.glance(path) : "";
    if (/AWS::ECS::Service/.test(text)) others.push(path);
    else if (isYaml && isCompose(path, text)) compose.push(path);
    else if (isServerless(path, text)) serverless.push(path);
    else if (isManifest(path, text)) manifests.push(path);
    else if (/^Procfile(\.prod(uction)?)?$/.test(posix.basename(path)))
      hosts.push(readProcfile(path, context));
    else if (isPm2(path) && /\b(apps|script)\b/.test(folder.glance(path)))
      hosts.push({ name: path, services: await readPm2(path, new Environment(), context), unread: [] });
    else others.push(path);
  }
  // A repository's functions run together, however many files define them.
  const stacks = await Promise.all(serverless.map((path) => readServerless(path, context)));
  const functions = {
    name: serverless.join(" + "),
    services: stacks.flatMap((stack) => stack.services),
    unread: stacks.flatMap((stack) => stack.unread),
  };
  const sources = manifests.map((path) => folder.read(path));
  const deployments = [...readComposeDeployments(compose, context), ...readManifests(sources, context)];
  if (stacks.length > 0) deployments.push(functions);
  const hasTemplates = (chart: string) =>
    chart.endsWith("Chart.yaml") &&
    manifests.some((path) => path.startsWith(chart.replace(/Chart\.yaml$/, "templates/")));
  const unread = unreadAmong(
    others.filter((path) => !hasTemplates(path)),
    context,
  );
  const name = unread.flatMap(({ from }) => from).join(", ");
  return [...deployments, ...hosts, ...(unread.length > 0 ? [{ name, services: [], unread }] : [])];
}

/**
 * What is left to go on where no file that we read deploys the application: its Dockerfiles, or just its source.
 * `doubt` names a file that may deploy it, with any number of copies and any variables.
 */
export function undeployed({ folder, notes }: Context, doubt?: Figure): Deployment {
  const files = folder.files().filter((path) => !isAside(path));
  const hidden = doubt && unknown(`${fileOf(doubt.from[0] ?? "")} is not followed`, doubt.from.slice(0, 1));
  const service = (home: string, place: string, instances: Figure, rest?: Partial<Service>): Service => ({
    ...looseService(home === "." ? "app" : posix.basename(home), place, instances),
    env: new Environment(undefined, undefined, hidden),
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
  const ranked = files.filter(isDockerfile).sort((a, b) => rank(a) - rank(b));
  const dockerfiles = new Map(ranked.map((path) => [posix.dirname(path), path]));
  const manifests = files
    .filter(isManifestOfPackage)
    .sort((a, b) => a.split("/").length - b.split("/").length);
  if (dockerfiles.size > 0) {
    // Dockerfiles with no project beside them package the root's. Where the count is unknown, one row asks for it.
    const homes = new Set(manifests.map((path) => posix.dirname(path)));
    const own = [...dockerfiles].filter(([home]) => homes.has(home) && (home === "." || !homes.has(".")));
    const isOne = doubt && own.length === 0;
    const nearest = [...dockerfiles].sort(([a], [b]) => a.length - b.length).slice(0, 1);
    const chosen = doubt ? (isOne ? nearest : own) : [...dockerfiles];
    const services = chosen.map(([home, path]) =>
      service(isOne ? "." : home, `${path}:1`, oneOf(path), { platform: "container", dockerfile: path }),
    );
    return { name: [...dockerfiles.values()].join(" + "), services, unread: [] };
  }
  const runner = files.find((path) =>
    /(^|\/)(gunicorn[._]conf(ig)?\.py|puma\.rb)$|(php-fpm|pool)\.d\/.*\.conf$|(^|\/)www\.conf$/.test(path),
  );
  const instances = runner
    ? oneOf(runner)
    : (doubt ?? figure("unknown", [], "no file says how many processes run"));
  const place = runner ?? manifests[0];
  return { name: "source", services: place ? [service(".", `${place}:1`, instances)] : [], unread: [] };
}
