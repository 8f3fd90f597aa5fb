import type { Environment } from "../model/environment.js";
import {
  get,
  isStated,
  type Lazy,
  type Routine,
  settle,
  table,
  type Table,
  textAt,
  textOf,
  type Value,
} from "../model/value.js";
import { toBoolean } from "./conversions.js";

const settingsClasses = new WeakSet<Routine>();

/** A class: calling it gives a table of its members, which its constructor may change. */
export function makeClass(members: Map<string, Lazy>, bases: readonly Value[], env: Environment): Routine {
  const inherited = bases.flatMap((base) => (base.kind === "routine" ? [...(base.entries ?? [])] : []));
  const entries = new Map([...inherited, ...members]);
  const isSettings = bases.some((base) =>
    base.kind === "routine"
      ? settingsClasses.has(base)
      : base.kind === "unknown" && base.name?.endsWith("BaseSettings"),
  );
  const made: Routine = {
    kind: "routine",
    entries,
    from: [],
    invoke(args, named) {
      const instance = table(entries);
      if (isSettings) fillFromEnvironment(instance, env);
      const constructor = settle(entries.get("constructor") ?? entries.get("__init__"));
      if (constructor.kind === "routine") constructor.invoke(args, named, instance);
      else for (const [key, value] of named?.entries ?? []) instance.entries.set(key, value);
      return instance;
    },
  };
  if (isSettings) settingsClasses.add(made);
  return made;
}

/** Pydantic's settings: each field may be set by the variable of its name, in any case. */
function fillFromEnvironment(instance: Table, env: Environment): void {
  const prefix =
    textAt(instance, "model_config", "env_prefix") ?? textAt(instance, "Config", "env_prefix") ?? "";
  const names = new Map(env.all().map(([name]) => [name.toUpperCase(), name]));
  for (const key of instance.entries.keys()) {
    const field: Value & { alias?: Value } = get(instance, key);
    if (field.kind === "routine" || field.kind === "table") continue;
    const name = (textOf(field.alias) ?? prefix + key).toUpperCase();
    const value = env.read(names.get(name) ?? name);
    if (value.kind === "nothing" && isStated(field)) continue;
    const isFlag = field.kind === "scalar" && typeof field.value === "boolean";
    instance.entries.set(key, isFlag ? toBoolean(value) : value);
  }
}
