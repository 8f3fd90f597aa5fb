import { posix } from "node:path";
import { Program } from "../code/program.js";
import { splitWords } from "../commands/words.js";
import type { Environment } from "../model/environment.js";
import { count, derive, type Figure, figure } from "../model/figure.js";
import { within } from "../files/folder.js";
import { readJson } from "../files/json.js";
import { readYaml } from "../files/yaml.js";
import { type Context, looseService, type Service } from "../model/model.js";
import {
  entriesOf,
  gapIn,
  get,
  isStated,
  itemsOf,
  numberOf,
  option,
  scalar,
  textAt,
  textOf,
  traced,
  type Value,
} from "../model/value.js";

export function isPm2(path: string): boolean {
  return /^([\w-]+\.)?(ecosystem|pm2|process(es)?(?=\.(json|ya?ml|config)))([.-][\w.-]+)?\.([cm]?js|json5?|ya?ml)$/.test(
    posix.basename(path),
  );
}

/** `instances`, or the `-i` flag. */
export function pm2Instances(setting: Value, place: string, { cores }: Context): Figure {
  const number = textOf(setting) === "max" ? 0 : numberOf(setting);
  if (number === undefined || number > 0) return count(setting, "instances", figure(1, [place]));
  return derive(count(traced(cores, setting.from), "instances"), (all) => Math.max(1, all + number));
}

/** The apps of an ecosystem file. `stage` is the argument of `--env`. */
export async function readPm2(path: string, env: Environment, context: Context, stage = "production") {
  const source = context.folder.read(path);
  let file: Value;
  if (path.endsWith("js"))
    file = get((await Program.open("javascript", context, { env })).load(path), "default");
  else file = (path.includes(".json") ? readJson : readYaml)(source, context.notes);
  const apps = file.kind === "table" && !isStated(get(file, "script")) ? get(file, "apps") : file;

  return itemsOf(apps).flatMap((app): Service | [] => {
    const place = app.from[0] ?? path;
    const script = get(app, "script");
    if (!isStated(script)) return [];
    const setting = get(app, "instances");
    const instances =
      app.kind === "unknown" ? figure("unknown", [place], gapIn(app)) : pm2Instances(setting, place, context);
    // PM2 takes `instances` with no mode to mean cluster.
    const drains = /^cluster/.test(textAt(app, "exec_mode") ?? (isStated(setting) ? "cluster" : "fork"));
    const surge = (workers: Figure) => ({
      ...derive(workers, (all) => (all > 2 ? 2 : 1), "pm2 reload"),
      from: [place],
    });
    const variables = [get(app, "env"), get(app, `env_${stage}`)];
    const hidden = variables.map((block) => get(block, "\0")).find((value) => value.kind === "unknown");
    const own = env.with(variables.flatMap(entriesOf).filter(([, value]) => value.kind !== "nothing"));
    const cwd = within(posix.dirname(path), textAt(app, "cwd") ?? ".");
    const args = get(app, "args");
    const words =
      /\.[cm]?[jt]s$|^[^.]*\/bin\/www$/.test(textOf(script) ?? "") && !textOf(script)?.includes(" ")
        ? [scalar("node"), script]
        : splitWords(script);
    return {
      ...looseService(textOf(option(app, "name", "script")) ?? path, place, instances),
      ...(drains && { surge, drains }),
      pod: "pm2",
      env: hidden ? own.withHidden(hidden) : own,
      folder: context.folder.isFolder(cwd) ? cwd : posix.dirname(path),
      command: [...words, ...(args.kind === "scalar" ? splitWords(args) : itemsOf(args))],
    };
  });
}
