import { posix } from "node:path";
import { splitWords } from "../commands/words.js";
import { Environment } from "../model/environment.js";
import { capped, count, type Figure, figure, reasonOf } from "../model/figure.js";
import { Document } from "../files/document.js";
import { readDotenv } from "../files/dotenv.js";
import { within } from "../files/folder.js";
import type { Context, Deployment, Mount, Service } from "../model/model.js";
import {
  entriesOf,
  firstStated,
  get,
  isStated,
  itemsOf,
  option,
  textAt,
  textOf,
  unknown,
  type Value,
} from "../model/value.js";
import { asTable, ComposeFiles } from "./compose-files.js";

const mainNames = ["compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml"];

export function isCompose(path: string, text: string): boolean {
  const name = posix.basename(path);
  if (/^(docker-)?compose\b|^docker-stack\b/.test(name)) return true;
  return (
    /^services:[ \t]*(#.*)?$/m.test(text) &&
    /^[ \t]+(image|build):/m.test(text) &&
    !/^(stages|jobs|steps|pipeline|script):|^\s+script:/m.test(text) &&
    !/^values\b|^\./.test(name)
  );
}

/** A main file with its override is one deployment. Any other file is another, on top of the main one if it needs that. */
export function readComposeDeployments(paths: readonly string[], context: Context): Deployment[] {
  const present = new Set(paths);
  const candidates = paths.flatMap((path) => {
    const home = posix.dirname(path);
    const main = mainNames.map((name) => within(home, name)).find((file) => present.has(file));
    const overrides = (base: string) =>
      ["yaml", "yml"].map((ending) => base.replace(/ya?ml$/, `override.${ending}`));
    if (/\.override\.ya?ml$/.test(path) && main) return [];
    if (path === main) {
      const override = [path, ...mainNames.map((name) => within(home, name))]
        .flatMap(overrides)
        .find((file) => present.has(file));
      return [override ? [path, override] : [path]];
    }
    const alone = new ComposeFiles([path], context);
    const isWhole = [...alone.services.values()].every((service) =>
      isStated(option(service, "image", "build")),
    );
    return [main && !isWhole ? [main, path] : [path, ...overrides(path).filter((file) => present.has(file))]];
  });
  const read = candidates.map((files) => ({ files, merged: new ComposeFiles(files, context) }));
  // A file that another includes or extends is a part, not a deployment.
  const parts = new Set(
    read.flatMap(({ files, merged }) =>
      [...merged.used].filter((file) => !files.includes(file) || file.includes(".override.")),
    ),
  );
  const wholes = read.filter(
    ({ files }) =>
      !parts.has(files.findLast((file) => file === files[0] || !file.includes(".override.")) ?? ""),
  );
  return (wholes.length > 0 ? wholes : read).map(({ files, merged }) => {
    const active = textOf(merged.variables.get("COMPOSE_PROFILES"))?.split(/\s*,\s*/) ?? [];
    const services = [...merged.services].flatMap(([name, service]) => {
      if (service.kind === "nothing") return [];
      const profiles = itemsOf(get(service, "profiles")).map(textOf);
      if (profiles.length === 0 || active.some((profile) => profile === "*" || profiles.includes(profile)))
        return serviceOf(name, service, merged, context);
      context.notes.assume(`${name} is not counted: its Compose profile is off.`);
      return [];
    });
    return { name: files.join(" + "), services, unread: merged.failures.map(reasonOf) };
  });
}

function serviceOf(name: string, service: Value, files: ComposeFiles, context: Context): Service {
  const place = service.from[0] ?? "";
  const deploy = get(service, "deploy");
  const instances =
    textAt(deploy, "mode") === "global"
      ? figure("unknown", deploy.from, "mode global runs one task on each node")
      : count(option(service, "deploy.replicas", "scale"), "replicas", figure(1, [place]));
  const surge = (tasks: Figure) => surgeOf(get(deploy, "update_config"), tasks);
  const build = get(service, "build");
  const folder = isStated(build) ? (textAt(build, "context") ?? textAt(build, "home")) : undefined;
  const networked = entriesOf(get(service, "networks")).flatMap(([, network]) =>
    itemsOf(get(network, "aliases")),
  );
  const aliases = [get(service, "container_name"), get(service, "hostname"), ...networked];
  const command = (key: string) => {
    const value = get(service, key);
    return value.kind === "list" ? itemsOf(value) : isStated(value) ? splitWords(value) : undefined;
  };
  return {
    name,
    place,
    platform: "container",
    instances,
    surge,
    drains: surge(instances).value !== 0,
    env: environmentOf(service, files, context),
    folder,
    image: textAt(service, "image"),
    dockerfile: folder && within(folder, textAt(build, "dockerfile") ?? "Dockerfile"),
    target: textAt(build, "target"),
    buildArgs: entriesOf(asTable(get(build, "args"))),
    entrypoint: command("entrypoint"),
    command: command("command"),
    workdir: textAt(service, "working_dir"),
    mounts: mountsOf(service, files),
    hosts: [name, ...aliases.flatMap((alias) => textOf(alias) ?? [])],
    pod: /^service:(.*)/.exec(textAt(service, "network_mode") ?? "")?.[1] ?? name,
    dependsOn: entriesOf(get(service, "depends_on")).map(([other]) => other),
    memory: firstStated(get(deploy, "resources", "limits", "memory"), get(service, "mem_limit")),
    cpus: firstStated(get(deploy, "resources", "limits", "cpus"), get(service, "cpus")),
  };
}

function surgeOf(update: Value, instances: Figure): Figure {
  const order = get(update, "order");
  if (order.kind === "unknown") return count(order, "order");
  if (textOf(order) !== "start-first") return figure(0);
  const batch = count(get(update, "parallelism"), "parallelism", figure(1, order.from));
  if (batch.value === 0) return { ...instances, from: batch.from };
  return batch.value === "unknown" ? batch : { ...batch, value: capped(instances.value, batch.value) };
}

function environmentOf(service: Value, files: ComposeFiles, { folder }: Context): Environment {
  let env = new Environment();
  for (const entry of itemsOf(get(service, "env_file"))) {
    const file = folder.read(textAt(entry, "path") ?? "an env_file");
    if (file instanceof Document) env = env.with(readDotenv(file, files.variables));
    else if (textAt(entry, "required") !== "false") env = env.withHidden(unknown(file.why, entry.from));
  }
  const passed = (name: string, { from }: Value) =>
    files.variables.get(name) ?? unknown(`${name} comes from the shell that runs Compose`, from);
  const own = entriesOf(get(service, "environment"));
  return env.with(own.map(([name, value]) => [name, value.kind === "nothing" ? passed(name, value) : value]));
}

function mountsOf(service: Value, files: ComposeFiles): Mount[] {
  const volumes = itemsOf(get(service, "volumes")).map((volume) => ({
    source: textAt(volume, "source") ?? "",
    target: textAt(volume, "target") ?? "",
  }));
  const declared = (key: string, base: string) =>
    itemsOf(get(service, key)).map((use): Mount => {
      const name = textOf(use) ?? textAt(use, "source") ?? "";
      const target = within(base, textAt(use, "target") ?? name);
      const config = files.configs.get(name);
      const source = textAt(config, "file");
      const external = unknown(`${name} is external to Compose`, use.from);
      return source ? { source, target } : { target, content: firstStated(get(config, "content"), external) };
    });
  return [...volumes, ...declared("configs", "/"), ...declared("secrets", "/run/secrets")];
}
