/** Programs that start other commands. */
import { posix } from "node:path";
import { isPm2, pm2Instances, readPm2 } from "../deployments/pm2.js";
import { procfileLines } from "../deployments/procfile.js";
import { combine, count, type Figure, figure, times } from "../figure.js";
import { Document } from "../files/document.js";
import { within } from "../files/folder.js";
import { readJson } from "../files/json.js";
import { mountedFiles } from "../files/mounts.js";
import { readSettings } from "../files/settings.js";
import { concatenate, get, isStated, nothing, scalar, textOf, type Unknown, type Value } from "../value.js";
import { flag, pieceOf, splitWords } from "./words.js";
import { fileNamed, type Invocation, placesOfCommand, workers, type Workers } from "./workers.js";

export type Supervisor = (
  invocation: Invocation,
  start: (inner: Invocation) => Promise<Workers[]>,
) => Promise<Workers[]>;

function copies(of: Workers[], factor: Figure): Workers[] {
  return of.map((group) => ({ ...group, processes: combine(times, factor, group.processes) }));
}

function unreadable(invocation: Invocation, { why }: Pick<Unknown, "why">): Workers[] {
  return workers(invocation, { processes: figure("unknown", placesOfCommand(invocation), why) });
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
  if (!(file instanceof Document)) return unreadable(invocation, file);
  context.nested.add(file.path);
  const only = textOf(flag(argv, "--only"))?.split(",");
  const apps = (await readPm2(file.path, env, context, textOf(flag(argv, "--env")))).filter(
    ({ name }) => only?.includes(name) ?? true,
  );
  if (apps.length === 0) return unreadable(invocation, { why: `no app was found in ${file.path}` });
  return (
    await Promise.all(
      apps.map(async (app) =>
        copies(await start({ ...invocation, argv: app.command ?? [], env: app.env }), app.instances),
      ),
    )
  ).flat();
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
    const lost = figure("unknown", placesOfCommand(invocation), `${path} has no such script`);
    return workers(invocation, { stack: "node", ...(!isDirect && { processes: lost }) });
  }
  const extra = words.includes("--") ? argv.slice(words.indexOf("--") + 1) : [];
  const script = concatenate([get(scripts, name), scalar(' "$@"')]);
  const groups = await start({
    ...invocation,
    argv: [scalar("sh"), scalar("-c"), script, scalar("sh"), ...extra],
  });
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
    if (text?.includes("*")) return unreadable(invocation, { why: "wildcards for scripts are not read" });
    return start({
      ...invocation,
      argv: [scalar("sh"), scalar("-c"), text === undefined ? word : pieceOf(word, text)],
    });
  });
  return (await Promise.all(started)).flat();
};

/** `npm-run-all a b` and `run-s a b` leave the last script running, and `run-p a b` all of them. */
export const runAll: Supervisor = (invocation, start) => {
  const [name = "", ...words] = invocation.argv.map((word) => textOf(word) ?? "*");
  const isParallel = name.endsWith("run-p") || words.some((word) => /^(-p|--parallel)$/.test(word));
  const scripts = words.filter((word) => !word.startsWith("-")).slice(isParallel ? 0 : -1);
  return concurrently(
    {
      ...invocation,
      argv: [name, ...scripts].map((script) => scalar(`npm:${script}`, placesOfCommand(invocation))),
    },
    start,
  );
};

export const foreman: Supervisor = async (invocation, start) => {
  const file = fileNamed(textOf(flag(invocation.argv, "-f", "--procfile")) ?? "Procfile", invocation);
  if (!(file instanceof Document)) return unreadable(invocation, file);
  if (isStated(flag(invocation.argv, "-m", "--formation", "-c")))
    return unreadable(invocation, { why: "its formation is not read" });
  invocation.context.nested.add(file.path);
  return (
    await Promise.all(
      procfileLines(file, invocation.context.notes).map(([, argv]) => start({ ...invocation, argv })),
    )
  ).flat();
};

export const supervisord: Supervisor = async (invocation, start) => {
  const { argv, env, service, context } = invocation;
  const main = fileNamed(textOf(flag(argv, "-c", "--configuration")) ?? "/etc/supervisord.conf", invocation);
  const included = mountedFiles(service, /supervisor.*\.(conf|ini)$/, context.folder);
  const files = new Set([main, ...included].filter((file) => file instanceof Document));
  const programs = new Map<string, Map<string, Value>>();
  for (const { section, name, value } of [...files].flatMap(readSettings)) {
    const pieces = String(value.value).split(/%\(ENV_(\w+)\)[sd]/);
    const filled = concatenate(
      pieces.flatMap((piece, index) => (index % 2 === 1 ? env.read(piece) : piece ? scalar(piece) : [])),
      value.from,
    );
    if (section.startsWith("program:"))
      programs.set(section, (programs.get(section) ?? new Map<string, Value>()).set(name, filled));
  }
  if (programs.size === 0)
    return unreadable(invocation, { why: "supervisord's programs are not in the folder" });
  const started = [...programs.values()].map(async (program) => {
    const command = splitWords(program.get("command") ?? nothing);
    if (
      textOf(program.get("autostart")) === "false" ||
      /^(nginx|crond?|redis-server)$/.test(posix.basename(textOf(command[0]) ?? ""))
    )
      return [];
    return copies(
      await start({ ...invocation, argv: command }),
      count(program.get("numprocs") ?? nothing, "numprocs", figure(1)),
    );
  });
  return (await Promise.all(started)).flat();
};
