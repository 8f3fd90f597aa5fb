import { Program } from "../code/program.js";
import { combine, count, derive, type Figure, figure, plus } from "../model/figure.js";
import { Document } from "../files/document.js";
import { readSettings } from "../files/settings.js";
import {
  firstStated,
  gapIn,
  get,
  isStated,
  nothing,
  option,
  textOf,
  traced,
  unknown,
  type Value,
} from "../model/value.js";
import type { Supervisor } from "./supervisors.js";
import { flag, inShell, pieceOf, splitWords } from "./words.js";
import {
  counted,
  fileNamed,
  type Invocation,
  placesOfCommand,
  type Runner,
  uncounted,
  workers,
} from "./workers.js";

const stack = "python";

function asgi(invocation: Invocation): Figure {
  return figure("unbounded", placesOfCommand(invocation), "under ASGI each request has a thread of its own");
}

/** A word that could not be expanded may be any flag at all. */
function looseWord({ argv }: Invocation): Value {
  const isValue = (index: number) => textOf(argv[index - 1])?.startsWith("-");
  return argv.find((word, index) => word.kind === "unknown" && !isValue(index)) ?? nothing;
}

async function programOf({ env, project, context }: Invocation): Promise<Program> {
  return Program.open("python", context, { env, imports: project.imports });
}

export const gunicorn: Runner = async (invocation) => {
  const { env } = invocation;
  const extra = env.stated("GUNICORN_CMD_ARGS");
  const argv = [...(isStated(extra) ? splitWords(extra) : []), ...invocation.argv];
  const named = flag(argv, "-c", "--config");
  const path = textOf(named)
    ?.replace(/^file:/, "")
    .replace(/^python:(.*)/, (_, module: string) => `${module.replaceAll(".", "/")}.py`);
  const file = named.kind === "unknown" ? named : fileNamed(path ?? "gunicorn.conf.py", invocation);
  const config =
    file instanceof Document || isStated(named) ? (await programOf(invocation)).evaluate(file) : nothing;
  const setting = (key: string, ...flags: string[]) => firstStated(flag(argv, ...flags), get(config, key));

  const others = [env.usual("WEB_CONCURRENCY"), looseWord({ ...invocation, argv })];
  const processes = counted(invocation, "workers", [setting("workers", "-w", "--workers"), ...others]);
  const kind = setting("worker_class", "-k", "--worker-class");
  let threads = count(setting("threads", "--threads"), "threads", figure(1));
  if (/gevent|eventlet/i.test(textOf(kind) ?? ""))
    threads = counted(
      invocation,
      "worker_connections",
      [setting("worker_connections", "--worker-connections")],
      1000,
    );
  else if (/uvicorn/i.test(textOf(kind) ?? "")) threads = asgi(invocation);
  else if (gapIn(kind)) threads = count(kind, "worker_class");
  return workers(invocation, { stack, processes, threads });
};

export const uvicorn: Runner = (invocation) => {
  const { argv, env } = invocation;
  const config = flag(argv, "-c", "--config");
  const settings = [
    flag(argv, "--workers", "-w"),
    isStated(config) ? unknown("its configuration file is not read", config.from) : nothing,
    env.stated("UVICORN_WORKERS", "GRANIAN_WORKERS"),
    env.usual("WEB_CONCURRENCY"),
    looseWord(invocation),
  ];
  const reloads = argv.some((word) => textOf(word) === "--reload");
  const threads = count(flag(argv, "--limit-concurrency"), "limit-concurrency", asgi(invocation));
  return workers(invocation, {
    stack,
    processes: counted(invocation, "workers", reloads ? [] : settings),
    threads,
  });
};

export const daphne: Runner = (invocation) => workers(invocation, { stack, threads: asgi(invocation) });

export const waitress: Runner = (invocation) =>
  workers(invocation, {
    stack,
    threads: counted(invocation, "threads", [flag(invocation.argv, "--threads")], 4),
  });

/** The lines of a uWSGI file that apply. One under a condition that cannot be decided is unknown. */
function uwsgiLines(file: Document, { env }: Invocation): { name: string; value: Value }[] {
  let holds: boolean | undefined = true;
  return readSettings(file).flatMap(({ section, name, value }) => {
    if (/^(if_|for$|end(if|for)$)/.test(name)) {
      const variable = /^if_(not_)?env$/.test(name) ? env.read(String(value.value)) : unknown("");
      const isSet = variable.kind === "unknown" ? undefined : variable.kind === "scalar";
      holds = name.startsWith("end") || (isSet === undefined ? isSet : isSet !== name.includes("not"));
      return [];
    }
    if (holds === false || section !== "uwsgi") return [];
    const variable = /^\$\((\w+)\)$/.exec(String(value.value))?.[1];
    const given = variable ? env.read(variable) : value;
    return { name, value: holds ? given : unknown("it stands under a condition", value.from) };
  });
}

export const uwsgi: Supervisor = async (invocation, start) => {
  const { argv, env } = invocation;
  const path =
    textOf(firstStated(flag(argv, "--ini", "--yaml", "--xml"), env.stated("UWSGI_INI"))) ??
    argv.map(textOf).find((word) => word?.endsWith(".ini"));
  const file = path && (path.endsWith(".ini") ? fileNamed(path, invocation) : unknown(`${path} is not read`));
  const lines = file instanceof Document ? uwsgiLines(file, invocation) : [];
  const included = lines.find(({ name }) => /^(ini|include|inherit)$/.test(name))?.value;
  const hidden =
    file && !(file instanceof Document) ? file : included && unknown("it includes a file", included.from);
  const setting = (...names: string[]) =>
    firstStated(
      flag(argv, ...names.map((name) => (name.length > 1 ? `--${name}` : `-${name}`))),
      hidden ?? lines.findLast(({ name }) => names.includes(name))?.value ?? nothing,
      ...names.map((name) => env.stated(`UWSGI_${name.toUpperCase()}`)),
    );
  const helpers = figure(lines.filter(({ name }) => /^(mule|spooler)$/.test(name)).length);
  const processes = [count(setting("mules"), "mules", figure(0)), helpers].reduce(
    (sum, more) => combine(plus, sum, more),
    counted(invocation, "processes", [setting("processes", "workers", "p")]),
  );
  const threads = count(firstStated(setting("gevent"), setting("threads")), "threads", figure(1));
  const daemons = lines
    .filter(({ name }) => name.includes("attach_daemon"))
    .map(({ value }) => start({ ...invocation, argv: inShell(value) }));
  return [...workers(invocation, { stack, processes, threads }), ...(await Promise.all(daemons)).flat()];
};

export const developmentServer: Runner = (invocation) => {
  const threads = counted(invocation, "threads", [unknown("a development server has one for each request")]);
  return workers(invocation, { stack, threads });
};

/** Celery's concurrency, where the source sets it. */
async function codedConcurrency(invocation: Invocation): Promise<Value> {
  const [key, pattern] = ["worker_concurrency", /(worker|celeryd)_concurrency/i];
  const paths = invocation.project.sources(/\.py$/, pattern);
  if (paths.length === 0) return nothing;
  const program = await programOf(invocation);
  program.explore(paths, pattern);
  const assigned = program.calls.flatMap(({ name, args: [first], named }) => [
    pattern.test(name) ? get(first) : get(first, key).kind === "scalar" ? get(first, key) : nothing,
    named.entries.has(key) ? get(named, key) : nothing,
  ]);
  const names = [key, "CELERY_WORKER_CONCURRENCY", "CELERYD_CONCURRENCY"];
  return firstStated(...assigned, ...paths.map((path) => option(program.load(path), ...names)));
}

export const celery: Runner = async (invocation) => {
  const { argv, env, context } = invocation;
  const words = argv.map(textOf);
  if (words.includes("multi")) return uncounted(invocation, "celery multi starts several workers", stack);
  const pool = textOf(flag(argv, "-P", "--pool")) ?? "prefork";
  if (!words.includes("worker") || pool === "solo") return workers(invocation, { stack });
  const range = flag(argv, "--autoscale");
  const concurrency = counted(invocation, "concurrency", [
    range.kind === "scalar" ? pieceOf(range, String(range.value).replace(/,.*/, "")) : range,
    flag(argv, "-c", "--concurrency"),
    env.stated("CELERY_WORKER_CONCURRENCY"),
    looseWord(invocation),
    await codedConcurrency(invocation),
    traced(context.cores, placesOfCommand(invocation)),
  ]);
  if (/^(threads|gevent|eventlet)$/.test(pool)) return workers(invocation, { stack, threads: concurrency });
  const beats = words.includes("-B") || words.includes("--beat");
  const processes = beats ? derive(concurrency, (all) => all + 1, "one is the embedded beat") : concurrency;
  return workers(invocation, { stack, processes });
};

export const dramatiq: Runner = (invocation) => {
  const { argv, context } = invocation;
  const processes = counted(invocation, "processes", [flag(argv, "-p", "--processes"), context.cores]);
  const threads = counted(invocation, "threads", [flag(argv, "-t", "--threads")], 8);
  return workers(invocation, { stack, processes, threads });
};

const forks =
  /^[^#\n]*\b(Process\(|ProcessPoolExecutor|multiprocessing\.Pool|os\.fork|gunicorn|[gG]ranian|fork_processes|[sS]anic)/m;

/** `python main.py`, which may call `uvicorn.run(workers=…)`. */
export const python: Runner = async (invocation) => {
  const { argv, env, project } = invocation;
  const words = argv.map((word) => textOf(word) ?? "");
  if (words.some((word) => word.startsWith("runserver"))) return developmentServer(invocation);
  const module = textOf(flag(argv, "-m"))?.replaceAll(".", "/");
  const scripts = module
    ? [`${module}.py`, `${module}/__main__.py`].flatMap((path) => [path, `src/${path}`])
    : [];
  const file = [...words.filter((word) => word.endsWith(".py")).slice(0, 1), ...scripts]
    .map((path) => fileNamed(path, invocation))
    .find((found) => found instanceof Document);
  if (!file && (module ?? project.files.length === 0))
    return uncounted(invocation, "what it runs is not in the folder", stack);
  const reached = [...(file ? project.imports.reachable(file.path, "python") : [])];
  const forking = file?.find(forks) ?? project.mentionIn(reached, forks);
  if (
    forking ??
    words.some((word) => /^(qcluster|run_huey|rundramatiq|rqworker-pool|run_gunicorn)$/.test(word))
  )
    return uncounted(invocation, "it forks workers of its own", stack, forking);
  const server = reached.find((path) => invocation.context.folder.text(path).includes("uvicorn.run"));
  if (!server) return workers(invocation, { stack });
  const program = await programOf(invocation);
  program.explore([server], /uvicorn\.run/);
  const run = program.calls.find(({ name }) => name === "uvicorn.run");
  const settings = [...program.failures, get(run?.named, "workers"), env.usual("WEB_CONCURRENCY")];
  return workers(invocation, {
    stack,
    processes: counted(invocation, "workers", settings),
    threads: asgi(invocation),
  });
};
