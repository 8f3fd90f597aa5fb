import { posix } from "node:path";
import { runtimeOf } from "../deployments/images.js";
import { type Figure, figure, weight } from "../model/figure.js";
import { Document } from "../files/document.js";
import type { Context, Service } from "../model/model.js";
import type { Project, Stack } from "../pools/project.js";
import { gapIn, isStated, nothing, scalar, textOf, type Value } from "../model/value.js";
import { apache, herokuPhp, php, phpFpm } from "./php.js";
import {
  celery,
  daphne,
  developmentServer,
  dramatiq,
  gunicorn,
  python,
  uvicorn,
  uwsgi,
  waitress,
} from "./python.js";
import { passenger, puma, rails, sidekiqSwarm, unicorn } from "./ruby.js";
import { launchesOf } from "./shell.js";
import {
  concurrently,
  foreman,
  packageScript,
  pm2,
  runAll,
  type Start,
  type Supervisor,
  supervisord,
} from "./supervisors.js";
import { pieceOf, type Shell } from "./words.js";
import {
  fileNamed,
  type Invocation,
  placesOfCommand,
  type Runner,
  uncounted,
  workers,
  type Workers,
} from "./workers.js";

const maxDepth = 8;

/** Programs that run the command after them once. */
const wrappers =
  /^(|\w+=.*|exec|env|tini.*|dumb-init|catatonit|bundle|poetry|pipenv|uv|pdm|hatch|p?npx|bunx?|p?npm|yarn|node|python[\d.]*|ruby|(ba|a|da|z)?sh|gosu|su-exec|sudo|setpriv|nice|nohup|time(out)?|wait[-_]?for.*|dockerize|thrust|ddtrace-run|newrelic-admin|opentelemetry-instrument|cross-env|dotenvx?|env-cmd|doppler|chamber|infisical|docker-php-entrypoint|watchfiles|watchmedo)$/;

const unreadSupervisors =
  /^(s6-.*|(my_)?init|runsv.*|runit|monit|circusd|overmind|goreman|multirun|xargs|parallel|seq)$/;

const single =
  (stack: Stack): Runner =>
  (invocation) =>
    invocation.argv.some((word) =>
      /^(worker-pool|solid_queue:|resque:(workers|pool))/.test(textOf(word) ?? ""),
    )
      ? uncounted(invocation, "it forks workers of its own", stack)
      : workers(invocation, { stack });

/** A program may fork in a loop, whose length we do not follow. A thread has modules of its own, too. */
const node: Runner = (invocation) => {
  const { project, context, argv } = invocation;
  if (project.files.length === 0 || argv.some((word) => /^[^-]*node_modules\//.test(textOf(word) ?? "")))
    return uncounted(invocation, "what it runs is not in the folder", "node");
  const forks = /\b(fork|throng|new Worker)\(/;
  const entry = project.entryOf(argv);
  const paths = project
    .sources(/\.[cm]?[jt]s$/, /cluster\.fork|throng|["':](cluster|child_process|worker_threads)["']/)
    .filter((file) => forks.test(context.folder.text(file)));
  const reached = entry && paths.length > 0 ? project.imports.reachable(entry, "javascript") : undefined;
  const place = project.mentionIn(
    paths.filter((file) => reached?.has(file) ?? true),
    forks,
  );
  return place
    ? uncounted(invocation, "it forks workers of its own", "node", place)
    : single("node")(invocation);
};

/** Programs that build or serve files, catch mail or run tests. They load none of the application's pools. */
const assets =
  /^(tailwind(css)?|postcss|(node-)?sass|lessc|webpack(-dev-server)?|esbuild|rollup|parcel|gulp|grunt|tsc|react-scripts|vue-cli-service|ng|(start-)?storybook|http-server|browser-sync|(shaka|web)packer-dev-server|maildev|mailcatcher|[mM]ail[hH]og|mailpit|cypress|playwright|mkdocs|sphinx-autobuild|(start-)?flower|nginx|caddy)$/;

const programs: [RegExp, Runner | Supervisor][] = [
  [/^gunicorn$/, gunicorn],
  [/^(uvicorn|hypercorn|granian|fastapi)$/, uvicorn],
  [/^daphne$/, daphne],
  [/^waitress-serve$/, waitress],
  [/^uwsgi$/, uwsgi],
  [/^celery$/, celery],
  [/^dramatiq$/, dramatiq],
  [/^puma$/, puma],
  [/^rails$/, rails],
  [/^unicorn(_rails)?$/, unicorn],
  [/^passenger$/, passenger],
  [/^sidekiqswarm$/, sidekiqSwarm],
  [/^(sidekiq|rake|good_job|clockwork|shoryuken)$/, single("ruby")],
  [/^(rq|rqscheduler|arq|alembic)$/, single("python")],
  [/^flask$/, developmentServer],
  [/^(next|nest|nuxt|remix-serve|react-router-serve|fastify|prisma|knex)$/, single("node")],
  [assets, () => []],
  [/^php-fpm[\d.]*$/, phpFpm],
  [/^apache2(-foreground|ctl)?$/, apache],
  [/^heroku-php-\w+$/, herokuPhp],
  [/^php[\d.]*$/, php],
  [/^pm2(-runtime|-docker)?$/, pm2],
  [/^(foreman|honcho|forego|hivemind)$/, foreman],
  [/^concurrently$/, concurrently],
  [/^(npm-run-all|run-[sp])$/, runAll],
  [/^supervisord$/, supervisord],
  [/^java$/, single("jvm")],
  [/^dotnet$/, single("dotnet")],
];

/** These count only if no program above follows them, as in `python -m gunicorn` and `npx pm2`. */
const interpreters: [RegExp, Runner | Supervisor][] = [
  [/^python[\d.]*$|\.py$/, python],
  [/^(npm|yarn|pnpm|bun)$/, packageScript],
  [/^(node|tsx|ts-node(-dev)?|nodemon|babel-node|deno)$/, node],
  [/^ruby$/, single("ruby")],
];

/** The processes in one instance of a service. */
export async function workersOf(service: Service, project: Project, context: Context): Promise<Workers[]> {
  const argv = [...(service.entrypoint ?? []), ...(service.command ?? [])];
  const invocation = { argv, env: service.env, service, project, context };
  if (service.platform === "serverless") return workers(invocation);
  // With no entrypoint in sight, bare flags go to the image's own program.
  if (argv.length > 0 && !textOf(argv[0])?.startsWith("-")) return start(invocation, 0);
  return start({ ...invocation, argv: [...imageCommand(invocation), ...argv] }, 0);
}

/** What an image runs when no file that we have names its command. */
function imageCommand({ service, project, env, context: { notes } }: Invocation): Value[] {
  const image = service.baseImage ?? service.image ?? "";
  const command = (...words: string[]) => words.map((word) => scalar(word, [service.place]));
  const assumed = (...words: string[]) => {
    notes.assume(`No file gives the command of ${service.name}, so it is taken to be ${words.join(" ")}.`);
    return command(...words);
  };
  const has = (name: RegExp) => project.sources(name).length > 0;
  if (/fpm/.test(image)) return command("php-fpm");
  if (/(^|\/)(php:.*apache|wordpress(?!:cli))/.test(image)) return command("apache2");
  if (has(/(^|\/)gunicorn\.conf\.py$/)) return assumed("gunicorn");
  if (has(/(^|\/)config\/puma\.rb$/)) return assumed("puma");
  const hasFpm =
    has(/(fpm|pool\.d|www).*\.conf$/) || service.mounts?.some(({ target }) => target.includes("fpm"));
  if (project.stacks.has("php") && hasFpm) return assumed("php-fpm");
  const server = ["gunicorn", "uvicorn"].find((name) => project.dependency(name));
  if (server && isStated(env.stated("WEB_CONCURRENCY"))) return assumed(server);
  return project.stacks.has("node") && project.stacks.size === 1 ? command("npm", "start") : command("");
}

async function start(invocation: Invocation, depth: number): Promise<Workers[]> {
  const { argv } = invocation;
  if (depth > maxDepth) return uncounted(invocation, "its scripts call each other without end");
  if (argv[0]?.kind === "unknown") return uncounted(invocation, argv[0].why);
  const deeper = (inner: Invocation) => start(inner, depth + 1);
  const names = argv.map((word) => (/\s/.test(textOf(word) ?? "") ? "" : posix.basename(textOf(word) ?? "")));
  // `celery flower`, `manage.py tailwind` and `rails tailwindcss:watch` hold no pool either.
  if (names.slice(1, 5).some((name) => /^(flower|tailwind|(tailwind|dart)?s?[ac]ss:\w+)$/.test(name)))
    return [];
  // Any NAME=value among the wrappers is set.
  const from = (index: number): Invocation => {
    const assigned = argv.slice(0, index).flatMap((word) => {
      const [, name, value] = /^(\w+)=(.*)/s.exec(textOf(word) ?? "") ?? [];
      return name ? [[name, pieceOf(word, value ?? "")] as const] : [];
    });
    return { ...invocation, argv: argv.slice(index), env: invocation.env.with(assigned) };
  };

  let missing: string | undefined;
  /** What is not known to be a wrapper may start its command any number of times. */
  const behind = async (index: number, started: Workers[] | Promise<Workers[]>) => {
    const isWrapped = index === 0 || wrappers.test(textOf(argv[0])?.replace(/^[^=]*\//, "") ?? "");
    const why =
      missing ?? (isWrapped ? undefined : `its entrypoint, ${names[0]?.slice(0, 40) ?? ""}, is not known`);
    const processes = figure("unknown", placesOfCommand(invocation), why);
    return (await started).map((group) => (why ? { ...group, processes } : group));
  };
  for (const [index, name] of names.entries()) {
    const isScripted = names
      .slice(0, index)
      .some((word) => /^(node|python\d?|npm|yarn|pnpm|wait.*)$/.test(word));
    const isArgument = /^(-A|--app|-u|--user|install|add)$/.test(names[index - 1] ?? "");
    const [pattern, runner] = programs.find(([known]) => known.test(name)) ?? [];
    if (runner && !isArgument && !(pattern === assets && isScripted))
      return behind(index, runner(from(index), deeper));
    const inline = /^(ba|a|da|z)?sh$/.test(name)
      ? names.findIndex((word, at) => at > index && /^-[a-z]*c[a-z]*$/.test(word))
      : -1;
    if (inline > 0) {
      const script = argv[inline + 1] ?? nothing;
      const text = textOf(script);
      if (text === undefined) return uncounted(invocation, gapIn(script) ?? "its command is empty");
      const inner = { ...from(index), argv: argv.slice(inline + 3) };
      return behind(index, runScript(text, pieceOf.bind(null, script), inner, deeper));
    }
    const isScript =
      name.endsWith(".sh") ||
      ((index === 0 || /sh$|^--$/.test(names[index - 1] ?? "")) &&
        /^[\w.-]*(start|entrypoint|run|boot|launch|serve)[\w-]*$/.test(name));
    if (!isScript || /^wait[-_]?for/.test(name)) continue;
    const file = fileNamed(textOf(argv[index]) ?? "", invocation);
    if (file instanceof Document && (name.endsWith(".sh") || /^#!.*sh\b/.test(file.text))) {
      const literal = (piece: string, offset: number) => scalar(piece, [file.placeAt(offset)]);
      const inner = { ...from(index), argv: argv.slice(index + 1) };
      return behind(index, runScript(file.text, literal, inner, deeper));
    }
    if (!(file instanceof Document) && name.endsWith(".sh")) missing = file.why;
  }
  for (const [index, name] of names.entries()) {
    const runner = interpreters.find(([pattern]) => pattern.test(name))?.[1];
    if (runner) return behind(index, runner(from(index), deeper));
  }
  const first = names.findIndex((name) => !/^env$|=/.test(name));
  const program = from(Math.max(0, first));
  // A compiled program is one process. In a language whose servers fork, one that we do not know may be any number.
  const { project, service } = invocation;
  const runtime = runtimeOf(service.baseImage);
  const isCompiled = (stack: Stack) => /^(go|jvm|dotnet|elixir|other)$/.test(stack);
  const mayFork = (stack: Stack) =>
    /^(python|ruby|php)$/.test(stack) && project.in(stack).dependencies.size > 0;
  const stacks = runtime ? [runtime] : [...project.stacks];
  const isOne = stacks.some(isCompiled) && !stacks.some(mayFork);
  if (isOne && !missing && !unreadSupervisors.test(names[first] ?? "")) return workers(program);
  const why = names[0] ? `its command, ${names[0].slice(0, 40)}, is not known` : "no file gives its command";
  return uncounted(program, missing ?? why);
}

async function runScript(text: string, literal: Shell["literal"], invocation: Invocation, deeper: Start) {
  const { service, context, argv } = invocation;
  const ways = launchesOf(text, literal, invocation, context, (path) => fileNamed(path, invocation));
  const outcomes: Workers[][] = [];
  for (const launches of ways)
    outcomes.push((await Promise.all(launches.map((launch) => deeper({ ...invocation, ...launch })))).flat());
  // Threads only break a tie.
  const sizeOf = ({ processes, threads }: Workers) =>
    weight(processes.value) + Math.min(weight(threads.value), 1e6) / 1e7;
  const size = (groups: Workers[]) => groups.reduce((sum, group) => sum + sizeOf(group), 0);
  const [largest = [], ...others] = outcomes.sort((a, b) => size(b) - size(a));
  if (others.some((other) => other.length > 0 && size(other) !== size(largest))) {
    const note = `its script tests something that no file tells`;
    context.notes.assume(`The largest branch is counted for ${service.name}: ${note}.`);
    const doubt = (part: Figure): Figure => (part.value === "unknown" ? part : { ...part, least: 1, note });
    return largest.map((group) => ({
      ...group,
      processes: doubt(group.processes),
      threads: doubt(group.threads),
    }));
  }
  if (largest.length > 0 || ways.flat().length > 0) return largest;
  if (!/\$\{?@/.test(text) || argv.length > 0)
    return uncounted(
      invocation,
      "its script starts no program that is known",
      undefined,
      literal("", 0).from[0],
    );
  // An entrypoint that ends in `exec "$@"` with no arguments leaves the image's own command to run.
  const own = imageCommand(invocation).map((word) =>
    textOf(word) === "npm" ? scalar("node", word.from) : word,
  );
  return deeper({ ...invocation, argv: own });
}
