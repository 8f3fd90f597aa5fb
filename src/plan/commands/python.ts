import { Program } from "../code/program.js";
import { combine, count, derive, type Figure, figure, plus } from "../figure.js";
import { Document } from "../files/document.js";
import { readSettings } from "../files/settings.js";
import {
  firstStated,
  gapIn,
  get,
  isStated,
  nothing,
  scalar,
  textOf,
  traced,
  unknown,
  type Value,
} from "../value.js";
import type { Supervisor } from "./supervisors.js";
import { flag, pieceOf, splitWords } from "./words.js";
import { fileNamed, type Invocation, placesOfCommand, type Runner, workers } from "./workers.js";

const stack = "python";

function one(invocation: Invocation): Figure {
  return figure(1, placesOfCommand(invocation));
}

function asgi(invocation: Invocation): Figure {
  return figure("unbounded", placesOfCommand(invocation), "under ASGI each request has a thread of its own");
}

/** A word that could not be expanded may be any flag at all. */
function looseWord({ argv }: Invocation): Value {
  return (
    argv.find((word, index) => word.kind === "unknown" && !textOf(argv[index - 1])?.startsWith("-")) ??
    nothing
  );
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

  const processes = count(
    firstStated(
      setting("workers", "-w", "--workers"),
      env.stated("WEB_CONCURRENCY"),
      looseWord({ ...invocation, argv }),
    ),
    "workers",
    one(invocation),
  );
  const kind = setting("worker_class", "-k", "--worker-class");
  let threads = count(setting("threads", "--threads"), "threads", figure(1));
  if (/gevent|eventlet/i.test(textOf(kind) ?? "")) {
    threads = count(
      setting("worker_connections", "--worker-connections"),
      "worker_connections",
      figure(1000, kind.from, "gunicorn's worker_connections"),
    );
  } else if (/uvicorn/i.test(textOf(kind) ?? "")) threads = asgi(invocation);
  else if (gapIn(kind)) threads = count(kind, "worker_class");
  return workers(invocation, { stack, processes, threads });
};

export const uvicorn: Runner = (invocation) => {
  const { argv, env } = invocation;
  const reloads = argv.some((word) => textOf(word) === "--reload");
  const setting = firstStated(
    flag(argv, "--workers", "-w"),
    env.stated("UVICORN_WORKERS"),
    env.stated("WEB_CONCURRENCY"),
    looseWord(invocation),
  );
  const threads = count(flag(argv, "--limit-concurrency"), "limit-concurrency", asgi(invocation));
  return workers(invocation, {
    stack,
    processes: count(reloads ? nothing : setting, "workers", one(invocation)),
    threads,
  });
};

export const daphne: Runner = (invocation) => workers(invocation, { stack, threads: asgi(invocation) });

export const waitress: Runner = (invocation) =>
  workers(invocation, {
    stack,
    threads: count(flag(invocation.argv, "--threads"), "threads", figure(4, placesOfCommand(invocation))),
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
  const file =
    path === undefined
      ? undefined
      : path.endsWith(".ini")
        ? fileNamed(path, invocation)
        : unknown(`${path} is not read`);
  const lines = file instanceof Document ? uwsgiLines(file, invocation) : [];
  const included = lines.find(({ name }) => /^(ini|include|inherit)$/.test(name))?.value;
  const hidden =
    file && !(file instanceof Document)
      ? file
      : included && unknown("it includes another file", included.from);
  const setting = (...names: string[]) =>
    firstStated(
      flag(argv, ...names.map((name) => (name.length > 1 ? `--${name}` : `-${name}`))),
      hidden ?? lines.findLast(({ name }) => names.includes(name))?.value ?? nothing,
      ...names.map((name) => env.stated(`UWSGI_${name.toUpperCase()}`)),
    );
  const helpers = figure(lines.filter(({ name }) => /^(mule|spooler)$/.test(name)).length);
  const processes = [count(setting("mules"), "mules", figure(0)), helpers].reduce(
    (sum, more) => combine(plus, sum, more),
    count(setting("processes", "workers", "p"), "processes", one(invocation)),
  );
  const threads = count(firstStated(setting("gevent"), setting("threads")), "threads", figure(1));
  const daemons = lines
    .filter(({ name }) => name.includes("attach_daemon"))
    .map(({ value }) => start({ ...invocation, argv: [scalar("sh"), scalar("-c"), value] }));
  return [...workers(invocation, { stack, processes, threads }), ...(await Promise.all(daemons)).flat()];
};

export const developmentServer: Runner = (invocation) =>
  workers(invocation, {
    stack,
    threads: figure(
      "unknown",
      placesOfCommand(invocation),
      "a development server has a thread for each request",
    ),
  });

export const celery: Runner = async (invocation) => {
  const { argv, env, project, context } = invocation;
  const words = argv.map(textOf);
  if (words.includes("multi"))
    return workers(invocation, {
      stack,
      processes: figure("unknown", placesOfCommand(invocation), "celery multi starts several workers"),
    });
  if (!words.includes("worker")) return workers(invocation, { stack });
  const autoscale = flag(argv, "--autoscale");
  const most =
    autoscale.kind === "scalar" ? pieceOf(autoscale, String(autoscale.value).replace(/,.*/, "")) : autoscale;
  let setting = firstStated(
    most,
    flag(argv, "-c", "--concurrency"),
    env.stated("CELERY_WORKER_CONCURRENCY"),
    looseWord(invocation),
  );
  if (!isStated(setting)) {
    const pattern = /(worker|celeryd)_concurrency/i;
    const paths = project.sources(/\.py$/, pattern);
    const program = await programOf(invocation);
    program.explore(paths, pattern);
    const names = ["worker_concurrency", "CELERY_WORKER_CONCURRENCY", "CELERYD_CONCURRENCY"];
    const assigned = program.calls.flatMap((call) => [
      pattern.test(call.name) ? get(call.args[0]) : nothing,
      get(call.args[0], "worker_concurrency").kind === "scalar"
        ? get(call.args[0], "worker_concurrency")
        : nothing,
      call.named.entries.has("worker_concurrency") ? get(call.named, "worker_concurrency") : nothing,
    ]);
    setting = firstStated(
      ...assigned,
      ...paths.flatMap((path) => names.map((name) => get(program.load(path), name))),
    );
  }
  const concurrency = count(
    firstStated(setting, traced(context.cores, placesOfCommand(invocation))),
    "concurrency",
  );
  const pool = textOf(flag(argv, "-P", "--pool")) ?? "prefork";
  if (pool === "solo") return workers(invocation, { stack });
  if (/^(threads|gevent|eventlet)$/.test(pool)) return workers(invocation, { stack, threads: concurrency });
  const beats = words.includes("-B") || words.includes("--beat");
  return workers(invocation, {
    stack,
    processes: beats ? derive(concurrency, (all) => all + 1, "one is the embedded beat") : concurrency,
  });
};

export const dramatiq: Runner = (invocation) => {
  const { argv, context } = invocation;
  const processes = count(firstStated(flag(argv, "-p", "--processes"), context.cores), "processes");
  return workers(invocation, {
    stack,
    processes,
    threads: count(firstStated(flag(argv, "-t", "--threads"), scalar(8)), "threads"),
  });
};

/** `python main.py`, which may call `uvicorn.run(workers=…)`. */
export const python: Runner = async (invocation) => {
  const words = invocation.argv.map((word) => textOf(word) ?? "");
  if (words.some((word) => word.startsWith("runserver"))) return developmentServer(invocation);
  const module = textOf(flag(invocation.argv, "-m"))?.replaceAll(".", "/");
  const scripts = module
    ? [`${module}.py`, `${module}/__main__.py`].flatMap((path) => [path, `src/${path}`])
    : [];
  const file = [words.find((word) => word.endsWith(".py")) ?? [], scripts]
    .flat()
    .map((path) => fileNamed(path, invocation))
    .find((found) => found instanceof Document);
  const forks = words.some((word) =>
    /^(qcluster|run_huey|rundramatiq|rqworker-pool|run_gunicorn)$/.test(word),
  )
    ? placesOfCommand(invocation)[0]
    : file?.find(
        /^[^#\n]*\b(Process\(|ProcessPoolExecutor|multiprocessing\.Pool|os\.fork|gunicorn|[gG]ranian|fork_processes)/m,
      );
  if (forks)
    return workers(invocation, {
      stack,
      processes: figure("unknown", [forks], "it forks workers of its own"),
    });
  if (!file?.text.includes("uvicorn.run")) return workers(invocation, { stack });
  const program = await programOf(invocation);
  program.explore([file.path], /uvicorn\.run/);
  const run = program.calls.find(({ name }) => name === "uvicorn.run");
  const setting = firstStated(
    program.failures[0] ?? nothing,
    get(run?.named, "workers"),
    invocation.env.stated("WEB_CONCURRENCY"),
  );
  return workers(invocation, {
    stack,
    processes: count(setting, "workers", one(invocation)),
    threads: asgi(invocation),
  });
};
