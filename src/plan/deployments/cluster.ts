import { posix } from "node:path";
import { Environment } from "../model/environment.js";
import type { Mount } from "../model/model.js";
import {
  entriesOf,
  firstStated,
  get,
  isStated,
  itemsOf,
  mapMembers,
  nothing,
  option,
  scalar,
  textAt,
  textOf,
  type Unknown,
  unknown,
  type Value,
} from "../model/value.js";
import { fillNames } from "../files/interpolate.js";

export function nameOf(object: Value): string {
  return textOf(option(object, "metadata.name", "metadata.generateName")) ?? "unnamed";
}

export function namespaceOf(object: Value): string | undefined {
  return textAt(object, "metadata", "namespace");
}

/** The Kubernetes objects that a workload refers to by name. */
export class Cluster {
  readonly #byKey = new Map<string, Value[]>();

  constructor(objects: readonly Value[]) {
    for (const object of objects) {
      const kind = textAt(object, "kind") ?? "";
      const target = textAt(object, "spec", "scaleTargetRef", "name");
      const [label] = kind === "Service" ? entriesOf(get(object, "spec", "selector")) : [];
      if (label) this.#index(`selects/${label[0]}=${textOf(label[1]) ?? ""}`, object);
      this.#index(target === undefined ? `${kind}/${nameOf(object)}` : `scales/${target}`, object);
    }
  }

  #index(key: string, object: Value): void {
    const known = this.#byKey.get(key) ?? [];
    this.#byKey.set(key, known);
    known.push(object);
  }

  #find(key: string, near: Value): Value[] {
    const namespace = namespaceOf(near);
    return (this.#byKey.get(key) ?? []).filter(
      (object) => namespace === undefined || (namespaceOf(object) ?? namespace) === namespace,
    );
  }

  autoscalerOf(workload: Value): Value | undefined {
    const kindOf = (scaler: Value) => textAt(scaler, "spec", "scaleTargetRef", "kind") ?? "Deployment";
    const scalers = this.#find(`scales/${nameOf(workload)}`, workload);
    return scalers.findLast((scaler) => kindOf(scaler) === textAt(workload, "kind"));
  }

  /** The names of the Services that select a pod with these labels. */
  hostsOf(workload: Value, labels: Value): string[] {
    const matches = ([key, value]: [string, Value]) => textAt(labels, key) === textOf(value);
    return entriesOf(labels)
      .flatMap(([key, value]) => this.#find(`selects/${key}=${textOf(value) ?? ""}`, workload))
      .filter((service) => entriesOf(get(service, "spec", "selector")).every(matches))
      .map(nameOf);
  }

  /** The keys of the Secret or ConfigMap that `holder` refers to, under a key with this ending. */
  #data(holder: Value | undefined, ending: string, near: Value): Map<string, Value> | Unknown | undefined {
    const reference = option(holder, `secret${ending}`, `configMap${ending}`);
    if (!isStated(reference)) return undefined;
    const kind = isStated(get(holder, `secret${ending}`)) ? "Secret" : "ConfigMap";
    const name = textOf(option(reference, "name", "secretName")) ?? "";
    const object = this.#find(`${kind}/${name}`, near).at(-1);
    if (!object) return unknown(`the ${kind} ${name} is not in the folder`, reference.from);
    const data = kind === "Secret" ? mapMembers(get(object, "data"), decoded) : get(object, "data");
    return new Map([...entriesOf(data), ...entriesOf(get(object, "stringData"))]);
  }

  environmentOf(container: Value, workload: Value): Environment {
    let env = new Environment();
    for (const source of itemsOf(get(container, "envFrom"))) {
      const [data, prefix = ""] = [this.#data(source, "Ref", workload), textAt(source, "prefix")];
      if (data instanceof Map) env = env.with([...data].map(([name, value]) => [prefix + name, value]));
      else if (data) env = env.withHidden(data);
    }
    for (const variable of itemsOf(get(container, "env"))) {
      const source = get(variable, "valueFrom");
      const value = isStated(source)
        ? this.#drawn(source, workload)
        : expand(firstStated(get(variable, "value"), scalar("", variable.from)), env);
      if (isStated(value)) env = env.with([[textAt(variable, "name") ?? "", value]]);
    }
    return env;
  }

  #drawn(source: Value, workload: Value): Value {
    const data = this.#data(source, "KeyRef", workload);
    if (!(data instanceof Map)) return data ?? unknown("Kubernetes sets it when the pod starts", source.from);
    const reference = option(source, "secretKeyRef", "configMapKeyRef");
    const key = textAt(reference, "key") ?? "";
    const missing = unknown(`${textAt(reference, "name") ?? ""} has no key ${key}`, reference.from);
    return data.get(key) ?? (textAt(reference, "optional") === "true" ? nothing : missing);
  }

  mountsOf(container: Value, pod: Value, workload: Value): Mount[] {
    return itemsOf(get(container, "volumeMounts")).flatMap((mount): Mount[] => {
      const volume = itemsOf(get(pod, "volumes")).find(
        (one) => textAt(one, "name") === textAt(mount, "name"),
      );
      const [data, subPath] = [this.#data(volume, "", workload), textAt(mount, "subPath")];
      const target = posix.resolve("/", textAt(mount, "mountPath") ?? "");
      if (!(data instanceof Map)) return data ? [{ target, content: data }] : [];
      const items = itemsOf(option(volume, "secret.items", "configMap.items"));
      return [...data].flatMap(([key, content]) => {
        const path =
          items.length > 0
            ? textAt(
                items.find((item) => textAt(item, "key") === key),
                "path",
              )
            : key;
        if (path === undefined || (subPath ?? path) !== path) return [];
        return { target: subPath ? target : posix.join(target, path), content };
      });
    });
  }
}

function decoded(value: Value): Value {
  const text = textOf(value)?.trim() ?? "";
  if (!/^[\w+/\s]*=*$/.test(text)) return unknown("it is encrypted or a placeholder", value.from);
  return scalar(Buffer.from(text, "base64").toString().trim(), value.from);
}

/** Kubernetes replaces `$(NAME)` where it knows the name, and leaves the rest to a shell. */
export function expand(value: Value, env: Environment): Value {
  return fillNames(value, /\$\(([A-Z_][A-Z\d_]*)\)/, env);
}
