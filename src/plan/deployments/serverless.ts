import { posix } from "node:path";
import { Program } from "../code/program.js";
import { Environment, unset } from "../model/environment.js";
import { count, figure } from "../model/figure.js";
import { within } from "../files/folder.js";
import { expandBraces } from "../files/interpolate.js";
import { readYaml, tagOf } from "../files/yaml.js";
import { type Context, type Deployment, looseService } from "../model/model.js";
import {
  entriesOf,
  firstStated,
  gapIn,
  get,
  isStated,
  itemsOf,
  mapMembers,
  nothing,
  option,
  overlay,
  scalar,
  textAt,
  textOf,
  unknown,
  type Value,
} from "../model/value.js";

export function isServerless(path: string, text: string): boolean {
  return (
    /^serverless\.(ya?ml|ts|js)$/.test(posix.basename(path)) ||
    /\bType:\s*["']?AWS::(Serverless|Lambda)::Function/.test(text)
  );
}

/** The Serverless Framework's file, or a SAM or CloudFormation template. */
export async function readServerless(path: string, context: Context): Promise<Deployment> {
  const file = /\.[jt]s$/.test(path)
    ? get((await Program.open("javascript", context, { env: new Environment() })).load(path), "default")
    : readYaml(context.folder.read(path), context.notes);
  const home = posix.dirname(path);
  const isTemplate = isStated(get(file, "Resources"));
  const resolve = isTemplate ? (value: Value) => parameter(value, file) : resolver(file, home, context);
  const unread: Value[] = [];
  const tablesIn = (value: Value) => {
    const parts = itemsOf(resolve(value)).map(resolve);
    unread.push(...parts.filter((part) => part.kind === "unknown"));
    return parts.flatMap(entriesOf);
  };

  const key = isTemplate ? "ReservedConcurrentExecutions" : "reservedConcurrency";
  const services = tablesIn(get(file, isTemplate ? "Resources" : "functions")).flatMap(([name, entry]) => {
    if (isTemplate && !textAt(entry, "Type")?.endsWith("::Function")) return [];
    const own = isTemplate
      ? overlay(get(file, "Globals", "Function"), get(entry, "Properties"))
      : resolve(entry);
    const { from } = isTemplate ? entry : own;
    const blocks = [
      get(file, "provider", "environment"),
      option(own, "environment", "Environment.Variables"),
    ].map(resolve);
    const variables = blocks.flatMap((block) =>
      entriesOf(mapMembers(block, (value) => asVariable(resolve(value)))),
    );
    const hidden = blocks.find((block) => block.kind === "unknown");
    const instances = count(resolve(get(own, key)), key, figure("unbounded", from, `it sets no ${key}`));
    const code = within(home, textAt(own, "CodeUri") ?? ".");
    return {
      ...looseService(name, from[0] ?? path, instances),
      platform: "serverless" as const,
      env: new Environment(new Map(variables), undefined, hidden),
      folder: context.folder.isFolder(code) ? code : home,
      command: [
        scalar("handler"),
        scalar(textOf(option(own, "handler", "Handler"))?.replace(/\.\w+$/, "") ?? ""),
      ],
    };
  });
  return { name: path, services, unread: unread.map((value) => count(value, "functions")) };
}

function asVariable(value: Value): Value {
  return value.kind === "table" || value.kind === "list"
    ? unknown("CloudFormation sets it", value.from)
    : value;
}

/** CloudFormation's `!Ref` to a parameter with a default. Its other functions are unknown. */
function parameter(value: Value, file: Value): Value {
  const name = tagOf(value) === "!Ref" ? textOf(value) : textAt(value, "Ref");
  const fallback = name === undefined ? nothing : get(file, "Parameters", name, "Default");
  const unresolved = unknown("CloudFormation sets it", value.from);
  if (isStated(fallback)) return fallback;
  if (value.kind === "scalar" && (tagOf(value) ?? "!Sub") === "!Sub")
    return expandBraces(value, () => unresolved);
  return name !== undefined || tagOf(value) ? unresolved : value;
}

const maxLookups = 100_000;

/** `${self:…}`, `${file(…)}`, `${param:…}` and their fallbacks. What AWS would supply is unknown. */
function resolver(file: Value, home: string, { folder, notes }: Context): (value: Value) => Value {
  const open = new Set<Value>();
  const files = new Map<string, Value>();
  let lookups = 0;
  const mentions = (stage: string) =>
    entriesOf(get(file, "custom")).some(([key, entry]) => key === stage || isStated(get(entry, stage))) ||
    isStated(option(file, `params.${stage}`, `stages.${stage}`));
  const stage = ["production", "prod"].find(mentions) ?? "prod";
  const descend = (start: Value, path: string) =>
    (path.match(/[^.]+/g) ?? []).reduce((value, key) => resolve(get(value, key)), start);

  function source(text: string): Value {
    const [, kind, argument = "", path = ""] = /^(\w+)(?:\((.*)\))?(?::(.*))?$/s.exec(text) ?? [];
    if (/^(["']).*\1$/s.test(text)) return scalar(text.slice(1, -1));
    if (/^(-?\d+|true|false)$/.test(text)) return scalar(text);
    if (kind === "self") return descend(file, path);
    if (/^(opt|sls):stage$/.test(text)) return scalar(stage);
    if (kind === "env" || kind === "opt") return unset(path);
    const blocks = [stage, "default"].flatMap((name) => [
      `stages.${name}.params.${path}`,
      `params.${name}.${path}`,
    ]);
    if (kind === "param") return resolve(firstStated(option(file, ...blocks), unset(path)));
    if (kind !== "file" || !/\.(ya?ml|json)$/.test(argument))
      return unknown(`\${${kind ?? ""}:…} is known only when it is deployed`);
    const other = files.get(argument) ?? readYaml(folder.read(within(home, argument)), notes);
    files.set(argument, other);
    return descend(other, path);
  }

  function resolve(value: Value): Value {
    if (tagOf(value)) return unknown("CloudFormation sets it", value.from);
    if (value.kind !== "scalar") return value;
    if (open.has(value) || ++lookups > maxLookups) return unknown("it depends on itself", value.from);
    open.add(value);
    const result = expandBraces(value, (inside, expand) => {
      const texts = (textOf(expand(inside)) ?? "?").match(/(?:"[^"]*"|'[^']*'|[^,])+/g) ?? [];
      const choices = texts.map((choice) => source(choice.trim()));
      const found = choices.find((choice) => choice.kind !== "nothing");
      return found ?? unknown(gapIn(choices[0] ?? nothing) ?? "it refers to nothing");
    });
    open.delete(value);
    return result;
  }
  return resolve;
}
