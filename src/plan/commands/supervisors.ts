/** Programs that start other commands. */
import { posix } from "node:path";
import { isPm2, pm2Instances, readPm2 } from "../deployments/pm2.js";
import { procfileLines } from "../deployments/procfile.js";
import { combine, count, type Figure, figure, times } from "../model/figure.js";
import { Document } from "../files/document.js";
import { within } from "../files/folder.js";
import { readJson } from "../files/json.js";
import { mountedFiles } from "../files/mounts.js";
import { readSettings } from "../files/settings.js";
import { concatenate, get, isStated, nothing, scalar, textOf, type Value } from "../model/value.js";
import { flag, inShell, pieceOf, splitWords } from "./words.js";
import { fileNamed, type Invocation, placesOfCommand, uncounted, workers, type Workers } from "./workers.js";
import { fillNames } from "../files/interpolate.js";
import type { Service } from "../model/model.js";

export type Start = (inner: Invocation) => Promise<Workers[]>;
export type Supervisor = (invocation: Invocation, start: Start) => Promise<Workers[]>;

function copies(of: Workers[], factor: Figure): Workers[] {
  return of.map((group) => ({ ...group, processes: combine(times, factor, group.processes) }));
}

async function together(started: Promise<Workers[]>[]): Promise<Workers[]> {
  return (await Promise.all(started)).flat();
}

export const pm2: Supervisor = async (invocation, start) => {
  const { argv, env, context } = invocation;
  const path = argv
    .slice(1)
    .map(textOf)
    .find((word) => word !== undefined && (isPm2(word) || /\.(config\.c?js|json|ya?ml)$/.test(word)));
  if (path === undefined) {
    const processes = pm2Instances(
      flag(argv, "-i", "--instances"),
      placesOfCommand(invocation)[0] ?? "",
      context,
    );
    return workers(invocation, { stack: "node", processes });
  }
  const file = fileNamed(path, invocation);
  if (!(file instanceof Document)) return uncounted(invocation, file.why);
  context.nested.add(file.path);
  const only = textOf(flag(argv, "--only"))?.split(",");
  const apps = (await readPm2(file.path, env, context, textOf(flag(argv, "--env")))).filter(
    ({ name }) => only?.includes(name) ?? true,
  );
  if (apps.length === 0) return uncounted(invocation, `no app was found in ${file.path}`);
  const run = async ({ command = [], env, instances }: Service) =>
    copies(await start({ ...invocation, argv: command, env }), instances);
  return together(apps.map(run));
};

/** `npm start`, `yarn serve`, `pnpm run worker`. */
export const packageScript: Supervisor = async (invocation, start) => {
  const { argv, project, context } = invocation;
  const path = within(project.folder, "package.json");
  const scripts = get(readJson(context.folder.read(path), context.notes), "scripts");
  const words = argv.map((word) => textOf(word) ?? "");
  const name = words.slice(1).find((word) => isStated(get(scripts, word)));
  if (name === undefined || scripts.kind === "unknown") {
    const isDirect = scripts.kind === "unknown" || words.some((word) => /^start$|\.[cm]?[jt]s$/.test(word));
    return isDirect
      ? start({ ...invocation, argv: [scalar("node", placesOfCommand(invocation)), ...argv.slice(1)] })
      : uncounted(invocation, `${path} has no such script`, "node");
  }
  const extra = words.includes("--") ? argv.slice(words.indexOf("--") + 1) : [];
  const script = concatenate([get(scripts, name), scalar(' "$@"')]);
  const groups = await start({ ...invocation, argv: [...inShell(script), scalar("sh"), ...extra] });
  return groups.map((group) => ({ ...group, stack: group.stack ?? "node" }));
};

/** `concurrently -n web,jobs "node web.js" npm:jobs`. */
export const concurrently: Supervisor = async (invocation, start) => {
  const { argv } = invocation;
  const takesValue =
    /^(-[ncpsmtl]|--(names|prefix(-\w+)?|success|max-processes|restart-\w+|timestamp-format|hide))$/;
  const commands = argv.filter(
    (word, index) =>
      index > 0 && !textOf(word)?.startsWith("-") && !takesValue.test(textOf(argv[index - 1]) ?? ""),
  );
  const started = commands.map(async (word) => {
    const text = textOf(word)?.replace(/^(npm|yarn|pnpm|bun):/, "$1 run ");
    if (text?.includes("*")) return uncounted(invocation, "wildcards for scripts are not read");
    return start({ ...invocation, argv: inShell(text === undefined ? word : pieceOf(word, text)) });
  });
  return together(started);
};

/** `npm-run-all a b` and `run-s a b` leave the last script running, and `run-p a b` all of them. */
export const runAll: Supervisor = (invocation, start) => {
  const [name = "", ...words] = invocation.argv.map((word) => textOf(word) ?? "*");
  const isParallel = name.endsWith("run-p") || words.some((word) => /^(-p|--parallel)$/.test(word));
  const scripts = words.filter((word) => !word.startsWith("-")).slice(isParallel ? 0 : -1);
  const argv = [name, ...scripts].map((script) => scalar(`npm:${script}`, placesOfCommand(invocation)));
  return concurrently({ ...invocation, argv }, start);
};

export const foreman: Supervisor = async (invocation, start) => {
  const file = fileNamed(textOf(flag(invocation.argv, "-f", "--procfile")) ?? "Procfile", invocation);
  if (!(file instanceof Document)) return uncounted(invocation, file.why);
  if (isStated(flag(invocation.argv, "-m", "--formation", "-c")))
    return uncounted(invocation, "its formation is not read");
  invocation.context.nested.add(file.path);
  const lines = procfileLines(file, invocation.context.notes);
  return together(lines.map(([, argv]) => start({ ...invocation, argv })));
};

export const supervisord: Supervisor = async (invocation, start) => {
  const { argv, env, service, context } = invocation;
  const main = fileNamed(textOf(flag(argv, "-c", "--configuration")) ?? "/etc/supervisord.conf", invocation);
  const included = mountedFiles(service, /supervisor.*\.(conf|ini)$/, context.folder);
  const files = new Set([main, ...included].filter((file) => file instanceof Document));
  const programs = new Map<string, Map<string, Value>>();
  for (const { section, name, value } of [...files].flatMap(readSettings)) {
    const filled = fillNames(value, /%\(ENV_(\w+)\)[sd]/, env);
    if (section.startsWith("program:"))
      programs.set(section, (programs.get(section) ?? new Map<string, Value>()).set(name, filled));
  }
  if (programs.size === 0) return uncounted(invocation, "supervisord's programs are not in the folder");
  const started = [...programs.values()].map(async (program) => {
    const command = splitWords(program.get("command") ?? nothing);
    const isChore = /^(nginx|crond?|redis-server)$/.test(posix.basename(textOf(command[0]) ?? ""));
    if (isChore || textOf(program.get("autostart")) === "false") return [];
    const processes = count(program.get("numprocs") ?? nothing, "numprocs", figure(1));
    return copies(await start({ ...invocation, argv: command }), processes);
  });
  return together(started);
};
