import { ceiling, count, derive, type Figure, figure, weight } from "../model/figure.js";
import { type Context, looseService, type Service } from "../model/model.js";
import {
  concatenate,
  entriesOf,
  firstStated,
  get,
  isStated,
  itemsOf,
  numberOf,
  option,
  scalar,
  textAt,
  textOf,
  type Value,
} from "../model/value.js";
import { Cluster, expand, nameOf, namespaceOf } from "./cluster.js";

const isKnative = (object: Value) => textAt(object, "apiVersion")?.startsWith("serving.knative.dev") === true;
const isCloudNativePg = (object: Value) =>
  textAt(object, "apiVersion")?.startsWith("postgresql.cnpg.io") === true;

/** The object that holds a workload's pod template and its count. */
function specOf(object: Value): Value {
  return option(object, "spec.jobTemplate.spec", "spec.jobTargetRef", "spec");
}

function templateOf(object: Value): Value {
  return textAt(object, "kind") === "Pod" ? object : get(specOf(object), "template");
}

export function isWorkload(object: Value): boolean {
  // With no image, it is a patch to another.
  const containers = itemsOf(get(templateOf(object), "spec", "containers"));
  return isCloudNativePg(object) || containers.some((container) => isStated(get(container, "image")));
}

/** One service for each container that keeps running. */
export function servicesOf(objects: readonly Value[], { notes }: Context): Service[] {
  const cluster = new Cluster(objects);
  return objects.filter(isWorkload).flatMap((workload) => {
    const name = nameOf(workload);
    if (isCloudNativePg(workload)) return operated(name, workload);
    const kind = textAt(workload, "kind");
    const template = templateOf(workload);
    const pod = get(template, "spec");
    const instances = instancesOf(workload, cluster);
    const strategy = get(workload, "spec", "strategy");
    const rolls = /^(Deployment|Rollout)/.test(kind ?? "") && textAt(strategy, "type") !== "Recreate";
    if (kind === "CronJob" && (textAt(workload, "spec", "concurrencyPolicy") ?? "Allow") === "Allow")
      notes.assume(
        `One run of ${name} is counted, but slow runs pile up unless concurrencyPolicy is Forbid.`,
      );
    const sidecars = itemsOf(get(pod, "initContainers")).filter(
      (container) => textAt(container, "restartPolicy") === "Always",
    );
    const containers = [...itemsOf(get(pod, "containers")), ...sidecars];
    const selecting = cluster.hostsOf(workload, get(template, "metadata", "labels"));
    const hosts = [...selecting, textAt(workload, "spec", "serviceName") ?? name, name];
    return containers.map((container): Service => {
      const env = cluster.environmentOf(container, workload);
      const words = (key: string) =>
        isStated(get(container, key))
          ? itemsOf(get(container, key)).map((word) => expand(word, env))
          : undefined;
      return {
        name: containers.length > 1 ? `${name}/${textAt(container, "name") ?? ""}` : name,
        place: container.from[0] ?? "",
        platform: "container",
        instances,
        surge: rolls ? (pods) => surgeOf(strategy, pods, workload) : undefined,
        drains: rolls,
        isJob: kind?.endsWith("Job"),
        env,
        image: textAt(container, "image"),
        entrypoint: words("command"),
        command: words("args"),
        workdir: textAt(container, "workingDir"),
        mounts: cluster.mountsOf(container, pod, workload),
        hosts,
        namespace: namespaceOf(workload),
        pod: `${namespaceOf(workload) ?? ""}/${name}`,
        memory: get(container, "resources", "limits", "memory"),
        cpus: get(container, "resources", "limits", "cpu"),
      };
    });
  });
}

function instancesOf(workload: Value, cluster: Cluster): Figure {
  const kind = textAt(workload, "kind") ?? "";
  const spec = specOf(workload);
  const one = figure(1, workload.from);
  const kedaDefault = (scaler: Value) =>
    count(
      get(scaler, "spec", "maxReplicaCount"),
      "maxReplicaCount",
      figure(100, scaler.from, "KEDA's default"),
    );
  if (kind === "DaemonSet") return figure("unknown", workload.from, "a DaemonSet runs one pod on each node");
  if (kind === "ScaledJob") return kedaDefault(workload);
  if (kind.endsWith("Job")) {
    const completions = numberOf(get(spec, "completions")) ?? Infinity;
    return derive(count(get(spec, "parallelism"), "parallelism", one), (pods) =>
      Math.min(pods, completions || pods),
    );
  }
  if (isKnative(workload)) {
    const annotations = get(spec, "template", "metadata", "annotations");
    const limits = ["maxScale", "max-scale"].map((key) => get(annotations, `autoscaling.knative.dev/${key}`));
    return ceiling(
      firstStated(...limits),
      "max-scale",
      figure("unbounded", workload.from, "it sets no max-scale"),
    );
  }
  const scaler = cluster.autoscalerOf(workload);
  if (!scaler) return count(get(spec, "replicas"), "replicas", one);
  return textAt(scaler, "kind") === "ScaledObject"
    ? kedaDefault(scaler)
    : count(get(scaler, "spec", "maxReplicas"), "maxReplicas");
}

function surgeOf(strategy: Value, instances: Figure, workload: Value): Figure {
  const blueGreen = get(strategy, "blueGreen");
  const stated = firstStated(
    option(strategy, "rollingUpdate.maxSurge", "canary.maxSurge"),
    scalar("25%", workload.from),
  );
  const setting = isStated(blueGreen) ? scalar("100%", blueGreen.from) : stated;
  const percent = /^(\d+)%$/.exec(textOf(setting) ?? "")?.[1];
  // The new ReplicaSet never outgrows the Deployment.
  if (percent === undefined)
    return derive(count(setting, "maxSurge"), (pods) => Math.min(pods, weight(instances.value)));
  const share = (pods: number) => Math.ceil((pods * Math.min(100, Number(percent))) / 100);
  return { ...derive(instances, share, `maxSurge ${percent}%`), from: setting.from };
}

/** A CloudNativePG Cluster or Pooler, as the container that its operator would start. */
function operated(name: string, object: Value): Service[] {
  const spec = get(object, "spec");
  const loose = looseService(name, object.from[0] ?? "", figure(1));
  const base: Service = { ...loose, platform: "container", namespace: namespaceOf(object) };
  const parameters = entriesOf(option(spec, "pgbouncer.parameters", "postgresql.parameters"));
  if (textAt(object, "kind") === "Pooler") {
    const host = scalar(`${textAt(spec, "cluster", "name") ?? ""}-rw`);
    const instances = count(get(spec, "instances"), "instances", figure(1, object.from));
    return [
      {
        ...base,
        instances,
        image: "pgbouncer",
        env: base.env.with([["DB_HOST", host], ...parameters]),
        hosts: [name],
      },
    ];
  }
  if (textAt(object, "kind") !== "Cluster") return [];
  const command = parameters.map(([key, value]) => concatenate([scalar(`--${key}=`), value]));
  const memory = get(spec, "resources", "limits", "memory");
  return [{ ...base, image: "postgres", command, hosts: [`${name}-rw`, `${name}-r`], memory }];
}
