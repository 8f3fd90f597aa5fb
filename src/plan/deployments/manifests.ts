import { posix } from "node:path";
import { type Figure, figure, reasonOf } from "../model/figure.js";
import { Document } from "../files/document.js";
import { within } from "../files/folder.js";
import { readYamlStream } from "../files/yaml.js";
import type { Context, Deployment } from "../model/model.js";
import {
  entriesOf,
  fileOf,
  get,
  itemsOf,
  nothing,
  option,
  textAt,
  textOf,
  type Unknown,
  type Value,
} from "../model/value.js";
import { isWorkload, servicesOf } from "./kubernetes.js";
import { namespaceOf, nameOf } from "./cluster.js";

const relevant =
  /\bkind"?\s*:\s*["']?(Deployment\w*|StatefulSet|DaemonSet|ReplicaSet|ReplicationController|Rollout|Pod|Job|CronJob|HorizontalPodAutoscaler|Scaled(Object|Job)|ConfigMap|Secret|Service|List|Cluster|Pooler|Kustomization)\b|\bcontainers:\s*[-[]/;

export function isManifest(path: string, text: string): boolean {
  return (
    /^kustomization\.ya?ml$/.test(posix.basename(path)) ||
    (text.includes("apiVersion") && relevant.test(text))
  );
}

const changes = /^(patches\w*|replicas|components|helmCharts|replacements)$/;
const unpatched = "changes other manifests: run `kubectl kustomize … | fairgate plan -`";
const isUnder = (path: string, root: string) => root === "." || `${path}/`.startsWith(`${root}/`);
const pathOf = ({ from }: Pick<Value, "from">) => fileOf(from[0] ?? "");

/**
 * Kubernetes manifests. Folders that define the same objects, such as staging/ and production/, are alternatives, and
 * so is each chart. What cannot be read spoils only the alternatives that it belongs to.
 */
export function readManifests(sources: readonly (Document | Unknown)[], context: Context): Deployment[] {
  const objects: Value[] = [];
  const broken: Figure[] = [];
  const charts = new Map<string, Figure>();
  const patches = new Map<string, Figure>();
  const resources = new Map<string, string[]>();
  const refuse = (place: string, message: string) => reasonOf(context.notes.problem(place, message));
  const chartOf = (path: string) => /^(?:(.*?)\/)?templates\//.exec(path)?.slice(1).join("");
  for (const source of sources) {
    const template = source instanceof Document ? templateLine(source) : undefined;
    if (template) {
      const chart = chartOf(template);
      const message = "is a template that was not rendered: run `helm template … | fairgate plan -`";
      if (chart === undefined) broken.push(refuse(template, message));
      else if (!charts.has(chart)) charts.set(chart, refuse(template, message));
      continue;
    }
    for (const document of readYamlStream(source, context.notes)) {
      const home = posix.dirname(pathOf(document));
      if (document.kind === "unknown") broken.push(reasonOf(document));
      else if (/kustomization\.ya?ml$/.test(pathOf(document))) {
        const listed = ["resources", "bases", "components"].flatMap((key) => itemsOf(get(document, key)));
        const paths = listed.map((item) => within(home, textOf(item) ?? ""));
        resources.set(home, paths);
        const [, change] = entriesOf(document).find(([key]) => changes.test(key)) ?? [];
        if (change) patches.set(home, figure("unknown", change.from, `${change.from.join()} ${unpatched}`));
      } else if (/List$|^Template$/.test(textAt(document, "kind") ?? ""))
        objects.push(...itemsOf(option(document, "items", "objects")));
      else objects.push(document);
    }
  }
  const [patch] = patches.values();
  if (patch)
    refuse(patch.from.join(), `${patches.size > 1 ? `and ${patches.size - 1} more: each ` : ""}${unpatched}`);
  const whole = objects.filter(
    (object) => textAt(object, "kind") && !charts.has(chartOf(pathOf(object)) ?? "\0"),
  );
  const found = whole.some(isWorkload) ? [...alternatives(whole)] : [];
  const patched = (home: string, members: readonly Value[]) => {
    const reach = new Set([home]);
    for (const path of reach) for (const other of resources.get(path) ?? []) reach.add(other);
    const files = members.filter(isWorkload).map(pathOf);
    return [...reach].some((path) => !resources.has(path) && files.some((file) => isUnder(file, path)));
  };
  const read = found.map(([root, members]) => ({
    name: root === "." ? "Kubernetes" : `Kubernetes (${root})`,
    services: servicesOf(members, context),
    unread: [
      ...broken.filter(
        (flaw) => isUnder(pathOf(flaw), root) || !found.some(([other]) => isUnder(pathOf(flaw), other)),
      ),
      ...[...patches].flatMap(([home, reason]) => (patched(home, members) ? reason : [])),
    ],
  }));
  const placed = new Set(read.flatMap(({ unread }) => unread));
  const apart = [...charts.values(), ...broken, ...patches.values()].filter((reason) => !placed.has(reason));
  const name = `Kubernetes (${chartOf(pathOf(apart[0] ?? nothing)) || "not rendered"})`;
  return apart.length > 0 ? [...read, { name, services: [], unread: apart }] : read;
}

/** Each alternative's objects, by the file or folder that sets it apart. */
function alternatives(objects: readonly Value[]): Map<string, Value[]> {
  const files = new Map<string, Set<string>>();
  for (const object of objects.filter((candidate) => textAt(candidate, "kind") !== "Service")) {
    const key = [textAt(object, "kind"), namespaceOf(object), nameOf(object)].join("/");
    files.set(key, (files.get(key) ?? new Set()).add(pathOf(object)));
  }
  // Each rival is known by the file or folder where its path leaves the others'.
  const roots = new Set<string>();
  for (const rivals of files.values()) {
    const paths = [...rivals].map((path) => path.split("/"));
    const depth = paths[0]?.findIndex((part, index) => paths.some((other) => other[index] !== part)) ?? -1;
    if (depth >= 0) for (const path of paths) roots.add(path.slice(0, depth + 1).join("/"));
  }
  if (roots.size === 0) return new Map([[".", [...objects]]]);
  const ordered = [...roots].sort();
  const owners = objects.map((object) => ordered.find((root) => isUnder(pathOf(object), root)));
  const ownedBy = (root?: string) => objects.filter((_, index) => owners[index] === root);
  const found = new Map<string, Value[]>();
  for (const root of new Set(owners.flatMap((owner) => owner ?? [])))
    for (const [inner, own] of alternatives(ownedBy(root)))
      found.set(inner === "." ? root : inner, [...ownedBy(), ...own]);
  return found;
}

/** Alert rules and dashboards hold braces too, so only Helm's own, or braces in place of a count or an image, tell. */
function templateLine(source: Document): string | undefined {
  if (!source.text.includes("{{")) return undefined;
  const anywhere =
    /^(?![ \t]*#).*\{\{[^}\n]*\.(Values|Release|Chart)\b|^[ \t-]*(replicas|maxReplicas|image):[ \t]*\{\{/m;
  return source.find(/(^|\/)templates\//.test(source.path) ? /^(?![ \t]*#).*\{\{/m : anywhere);
}
