/** fairgate.plan.yaml: what the project's own files cannot tell. */
import { FairgateError } from "../../core/errors.js";
import { printable } from "../../core/text.js";
import { type Client, clientOf } from "./clients.js";
import { type Figure, figure } from "../model/figure.js";
import type { Document } from "../files/document.js";
import { readYaml } from "../files/yaml.js";
import { looseService, type Service } from "../model/model.js";
import { Notes } from "../model/notes.js";
import { engineOf, nowhere } from "../pools/address.js";
import type { Pool } from "../pools/pool.js";
import {
  entriesOf,
  get,
  isStated,
  itemsOf,
  numberOf,
  table,
  textAt,
  textOf,
  type Unknown,
  type Value,
} from "../model/value.js";

export const overridesName = "fairgate.plan.yaml";

/** The file, checked. Its values keep their lines, which is why no schema library reads it. */
export type Overrides = Value;

type Check = (value: Value) => string | undefined;

const whole =
  (least: number): Check =>
  (value) => {
    const number = numberOf(value) ?? NaN;
    return Number.isInteger(number) && number >= least && number <= 1e9
      ? undefined
      : `a whole number from ${least}`;
  };
const text: Check = (value) => (value.kind === "scalar" ? undefined : "text");
const oneOf =
  (...choices: string[]): Check =>
  (value) =>
    choices.includes(textOf(value) ?? "") ? undefined : choices.join(" or ");

function refuse(value: Value, message: string): never {
  throw new FairgateError("FAIRGATE_CONFIG", `${value.from[0] ?? overridesName}: ${message}.`);
}

/** A table with these keys. `*` stands for any name. A key with no value is as good as absent. */
const shape =
  (keys: Record<string, Check>): Check =>
  (value) => {
    if (value.kind !== "table") return "a table of names and values";
    for (const [key, entry] of entriesOf(value)) {
      const check = Object.hasOwn(keys, key) ? keys[key] : keys["*"];
      if (!check)
        refuse(
          entry,
          `there is no key ${printable(key, 40)} here; the keys are ${Object.keys(keys).join(", ")}`,
        );
      const expected = entry.kind === "nothing" ? undefined : check(entry);
      if (expected) refuse(entry, `${printable(key, 40)} must be ${expected}`);
    }
    return undefined;
  };

const schema = shape({
  version: oneOf("1"),
  appCores: whole(1),
  exclude: (value) =>
    itemsOf(value).every((item) => item.kind === "scalar") ? undefined : "a list of paths",
  databases: shape({
    "*": shape({
      kind: oneOf("postgres", "mysql", "mongodb"),
      maxConnections: whole(1),
      reserved: whole(0),
      cores: whole(1),
      spindles: whole(0),
      memoryMb: whole(1),
    }),
  }),
  services: shape({
    "*": shape({
      instances: whole(0),
      surge: whole(0),
      processes: whole(0),
      pool: whole(0),
      database: text,
      env: shape({ "*": text }),
      ignore: oneOf("true", "false"),
    }),
  }),
});

export function readOverrides(source: Document | Unknown | undefined): Overrides {
  if (!source) return table();
  const file = readYaml(source, new Notes(), true);
  if (file.kind === "unknown") throw new FairgateError("FAIRGATE_CONFIG", `${file.why}.`);
  if (schema(file)) refuse(file, "it must be a table with databases and services");
  return file;
}

export function stated(overrides: Overrides, ...path: string[]): Figure | undefined {
  const value = get(overrides, ...path);
  const number = numberOf(value);
  return number === undefined ? undefined : figure(number, value.from);
}

/** Undefined for a service that is to be left out. */
export function adjustService(service: Service, overrides: Overrides): Service | undefined {
  const own = get(overrides, "services", service.name);
  if (textAt(own, "ignore") === "true") return undefined;
  const surge = stated(own, "surge");
  return {
    ...service,
    instances: stated(own, "instances") ?? service.instances,
    processes: stated(own, "processes"),
    surge: surge ? () => surge : service.surge,
    env: service.env.with(entriesOf(get(own, "env")).filter(([, value]) => isStated(value))),
  };
}

export function adjustPools(pools: Pool[], { name, place }: Service, overrides: Overrides): Pool[] {
  const own = get(overrides, "services", name);
  const [size, host] = [stated(own, "pool"), textAt(own, "database")];
  const engine = engineOf(textAt(overrides, "databases", host ?? "", "kind"));
  const all: Pool[] = pools.length === 0 && size ? [{ size, address: nowhere, place }] : pools;
  return all.map((pool) => ({
    ...pool,
    ...(size && { size, perThread: false, overhead: 0, copies: 1 }),
    ...(host && {
      address: { ...pool.address, engine: engine ?? pool.address.engine, hosts: [host.toLowerCase()] },
    }),
  }));
}

/** The services that only this file knows: cron jobs, laptops, another team's. */
export function addedClients(overrides: Overrides, found: ReadonlySet<string>): Client[] {
  return entriesOf(get(overrides, "services")).flatMap(([name, own]) => {
    if (found.has(name) || textAt(own, "ignore") === "true") return [];
    if (!stated(own, "pool") && entriesOf(own).some(([, value]) => isStated(value)))
      refuse(own, `no file defines the service ${printable(name, 60)}, so it needs a pool`);
    const one = figure(1, own.from);
    const loose = looseService(name, own.from[0] ?? overridesName, stated(own, "instances") ?? one);
    const service = { ...loose, surge: () => stated(own, "surge") ?? figure(0) };
    return adjustPools([], service, overrides).map((pool) =>
      clientOf(service, pool, { processes: stated(own, "processes") ?? one }),
    );
  });
}
