import { Environment } from "../environment.js";
import { ceiling, count, derive, type Figure, figure } from "../figure.js";
import type { Context, Service } from "../model.js";
import {
  concatenate,
  entriesOf,
  firstStated,
  get,
  isStated,
  itemsOf,
  scalar,
  textAt,
  textOf,
  type Value,
} from "../value.js";
import { Cluster, expand, namespaceOf } from "./cluster.js";

const isKnative = (object: Value) => textAt(object, "apiVersion")?.startsWith("serving.knative.dev") === true;
const isCloudNativePg = (object: Value) =>
  textAt(object, "apiVersion")?.startsWith("postgresql.cnpg.io") === true;

/** The object that holds a workload's pod template and its count. */
function specOf(object: Value): Value {
  const spec = get(object, "spec");
  return firstStated(get(spec, "jobTemplate", "spec"), get(spec, "jobTargetRef"), spec);
}

function templateOf(object: Value): Value {
  return textAt(object, "kind") === "Pod" ? object : get(specOf(object), "template");
}

export function isWorkload(object: Value): boolean {
  // With no image, it is a patch to another.
  return (
    isCloudNativePg(object) ||
    itemsOf(get(templateOf(object), "spec", "containers")).some((container) =>
      isStated(get(container, "image")),
    )
  );
}

/** One service for each container that keeps running. */
export function servicesOf(objects: readonly Value[], { notes }: Context): Service[] {
  const cluster = new Cluster(objects);
  return objects.filter(isWorkload).flatMap((workload) => {
    const name =
      textAt(workload, "metadata", "name") ?? textAt(workload, "metadata", "generateName") ?? "unnamed";
    if (isCloudNativePg(workload)) return operated(name, workload);
    const kind = textAt(workload, "kind");
    const template = templateOf(workload);
    const pod = get(template, "spec");
    const instances = instancesOf(workload, cluster);
    const strategy = get(workload, "spec", "strategy");
    const rolls = /^(Deployment|Rollout)/.test(kind ?? "") && textAt(strategy, "type") !== "Recreate";
    if (kind === "CronJob" && (textAt(workload, "spec", "concurrencyPolicy") ?? "Allow") === "Allow") {
      notes.assume(
        `One run of ${name} is counted, but concurrencyPolicy Allow lets slow runs pile up. Set it to Forbid.`,
      );
    }
    const sidecars = itemsOf(get(pod, "initContainers")).filter(
      (container) => textAt(container, "restartPolicy") === "Always",
    );
    const containers = [...itemsOf(get(pod, "containers")), ...sidecars];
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
        hosts: [
          ...cluster.hostsOf(workload, get(template, "metadata", "labels")),
          textAt(workload, "spec", "serviceName") ?? name,
          name,
        ],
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
    const [parallelism, completions] = [
      count(get(spec, "parallelism"), "parallelism", one),
      Number(textAt(spec, "completions") ?? Infinity),
    ];
    return derive(parallelism, (pods) => Math.min(pods, completions || pods));
  }
  if (isKnative(workload)) {
    const annotations = get(spec, "template", "metadata", "annotations");
    const limit = firstStated(
      ...["maxScale", "max-scale"].map((key) => get(annotations, `autoscaling.knative.dev/${key}`)),
    );
    return ceiling(limit, "max-scale", figure("unbounded", workload.from, "it sets no max-scale"));
  }
  const scaler = cluster.autoscalerOf(workload);
  if (!scaler) return count(get(spec, "replicas"), "replicas", one);
  return textAt(scaler, "kind") === "ScaledObject"
    ? kedaDefault(scaler)
    : count(get(scaler, "spec", "maxReplicas"), "maxReplicas");
}

function surgeOf(strategy: Value, instances: Figure, workload: Value): Figure {
  const blueGreen = get(strategy, "blueGreen");
  const setting = isStated(blueGreen)
    ? scalar("100%", blueGreen.from)
    : firstStated(
        get(strategy, "rollingUpdate", "maxSurge"),
        get(strategy, "canary", "maxSurge"),
        scalar("25%", workload.from),
      );
  const percent = /^(\d+)%$/.exec(textOf(setting) ?? "")?.[1];
  if (percent !== undefined) {
    return {
      ...derive(
        instances,
        (pods) => Math.ceil((pods * Math.min(100, Number(percent))) / 100),
        `maxSurge ${percent}%`,
      ),
      from: setting.from,
    };
  }
  // The new ReplicaSet never outgrows the Deployment.
  return derive(count(setting, "maxSurge"), (pods) =>
    typeof instances.value === "number" ? Math.min(pods, instances.value) : pods,
  );
}

/** A CloudNativePG Cluster or Pooler, as the container that its operator would start. */
function operated(name: string, object: Value): Service[] {
  const spec = get(object, "spec");
  const base = {
    name,
    place: object.from[0] ?? "",
    platform: "container",
    drains: false,
    namespace: namespaceOf(object),
  } as const;
  if (textAt(object, "kind") === "Pooler") {
    const host = scalar(`${textAt(spec, "cluster", "name") ?? ""}-rw`);
    const settings = entriesOf(get(spec, "pgbouncer", "parameters")).map(
      ([key, value]) => [key.toUpperCase(), value] as const,
    );
    const instances = count(get(spec, "instances"), "instances", figure(1, object.from));
    return [
      {
        ...base,
        instances,
        image: "pgbouncer",
        env: new Environment().with([["DB_HOST", host], ...settings]),
        hosts: [name],
      },
    ];
  }
  if (textAt(object, "kind") !== "Cluster") return [];
  const command = entriesOf(get(spec, "postgresql", "parameters")).map(([key, value]) =>
    concatenate([scalar(`--${key}=`), value]),
  );
  const hosts = [`${name}-rw`, `${name}-r`];
  return [
    {
      ...base,
      instances: figure(1),
      image: "postgres",
      env: new Environment(),
      command,
      hosts,
      memory: get(spec, "resources", "limits", "memory"),
    },
  ];
}
