import { posix } from "node:path";
import { runtimeOf } from "../deployments/images.js";
import { combine, figure, times, weight } from "../figure.js";
import { Document } from "../files/document.js";
import type { Context, Service } from "../model.js";
import type { Project, Stack } from "../pools/project.js";
import { gapIn, isStated, nothing, scalar, textOf, type Value } from "../value.js";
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
  type Supervisor,
  supervisord,
} from "./supervisors.js";
import { pieceOf } from "./words.js";
import {
  fileNamed,
  type Invocation,
  placesOfCommand,
  type Runner,
  workers,
  type Workers,
} from "./workers.js";

const maxDepth = 8;

const single =
  (stack: Stack): Runner =>
  (invocation) =>
    workers(invocation, { stack });

/** Node's cluster module forks in a loop, whose length we do not follow. */
const node: Runner = (invocation) => {
  const { project, context, argv } = invocation;
  const forks = /^(?!\s*(\/\/|\*)).*\b(cluster\.fork|throng)\(/m;
  const entry = project.entryOf(argv);
  const mentions = project.sources(/\.[cm]?[jt]s$/, /cluster\.fork|throng/);
  const paths = mentions.filter((file) => forks.test(context.folder.text(file)));
  const path =
    entry && paths.length > 0
      ? paths.find((file) => project.imports.reachable(entry, "javascript").has(file))
      : paths[0];
  const source = path === undefined ? undefined : context.folder.read(path);
  if (!(source instanceof Document)) return workers(invocation, { stack: "node" });
  return workers(invocation, {
    stack: "node",
    processes: figure("unknown", [source.find(forks) ?? source.path], "it forks workers of its own"),
  });
};

/** Programs that build or serve files, catch mail or run tests. They load none of the application's pools. */
const assets =
  /^(tailwind(css)?|postcss|(node-)?sass|lessc|webpack(-dev-server)?|esbuild|rollup|parcel|gulp|grunt|tsc|react-scripts|vue-cli-service|ng|(start-)?storybook|http-server|browser-sync|(shaka|web)packer-dev-server|maildev|mailcatcher|[mM]ail[hH]og|mailpit|cypress|playwright|mkdocs|sphinx-autobuild|flower|nginx|caddy)$/;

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
  if (
    project.stacks.has("php") &&
    (has(/(fpm|pool\.d|www).*\.conf$/) || service.mounts?.some(({ target }) => target.includes("fpm")))
  )
    return assumed("php-fpm");
  const server = ["gunicorn", "uvicorn"].find((name) => project.dependency(name));
  if (server && isStated(env.stated("WEB_CONCURRENCY"))) return assumed(server);
  return project.stacks.has("node") && project.stacks.size === 1 ? command("npm", "start") : command("");
}

async function start(invocation: Invocation, depth: number): Promise<Workers[]> {
  const { argv } = invocation;
  const unknownCount = (why: string) =>
    workers(invocation, { processes: figure("unknown", placesOfCommand(invocation), why) });
  if (depth > maxDepth) return unknownCount("its scripts call each other without end");
  if (argv[0]?.kind === "unknown") return unknownCount(argv[0].why);
  // `celery flower`, `manage.py tailwind` and `rails tailwindcss:watch` are such programs too.
  if (
    argv
      .slice(1, 5)
      .some((word) => /^(flower|tailwind|(tailwind|dart)?s?[ac]ss:\w+)$/.test(textOf(word) ?? ""))
  )
    return [];
  const deeper = (inner: Invocation) => start(inner, depth + 1);
  const names = argv.map((word) => (/\s/.test(textOf(word) ?? "") ? "" : posix.basename(textOf(word) ?? "")));
  // Wrappers (exec, tini, bundle exec, poetry run, wait-for-it …) are passed over, with any NAME=value among them.
  const from = (index: number): Invocation => {
    const assigned = argv.slice(0, index).flatMap((word) => {
      const [, name, value] = /^(\w+)=(.*)/s.exec(textOf(word) ?? "") ?? [];
      return name ? [[name, pieceOf(word, value ?? "")] as const] : [];
    });
    return { ...invocation, argv: argv.slice(index), env: invocation.env.with(assigned) };
  };

  let missing: string | undefined;
  for (const [index, name] of names.entries()) {
    const isArgument = /^(-A|--app|-u|--user|install|add)$/.test(names[index - 1] ?? "");
    const runner =
      isArgument ||
      (assets.test(name) &&
        names.slice(0, index).some((word) => /^(node|python\d?|npm|yarn|pnpm|wait.*)$/.test(word)))
        ? undefined
        : programs.find(([pattern]) => pattern.test(name))?.[1];
    if (runner) return runner(from(index), deeper);
    const inline = /^(ba|a|da|z)?sh$/.test(name)
      ? names.findIndex((word, at) => at > index && /^-[a-z]*c[a-z]*$/.test(word))
      : -1;
    if (inline > 0) {
      const script = argv[inline + 1] ?? nothing;
      const text = textOf(script);
      if (text === undefined) return unknownCount(gapIn(script) ?? "its command is empty");
      return runScript(
        text,
        (piece) => pieceOf(script, piece),
        { ...from(index), argv: argv.slice(inline + 3) },
        deeper,
      );
    }
    const isScript =
      name.endsWith(".sh") ||
      ((index === 0 || /sh$|^--$/.test(names[index - 1] ?? "")) &&
        /^[\w.-]*(start|entrypoint|run|boot|launch|serve)[\w-]*$/.test(name));
    if (!isScript || /^wait[-_]?for/.test(name)) continue;
    const file = fileNamed(textOf(argv[index]) ?? "", invocation);
    if (file instanceof Document && (name.endsWith(".sh") || /^#!.*sh\b/.test(file.text))) {
      const literal = (piece: string, offset: number) => scalar(piece, [file.placeAt(offset)]);
      return runScript(file.text, literal, { ...from(index), argv: argv.slice(index + 1) }, deeper);
    }
    if (!(file instanceof Document) && name.endsWith(".sh")) missing = file.why;
  }
  for (const [index, name] of names.entries()) {
    const runner = interpreters.find(([pattern]) => pattern.test(name))?.[1];
    if (runner) return runner(from(index), deeper);
  }
  const program = from(
    Math.max(
      0,
      names.findIndex((name) => !/^env$|=/.test(name)),
    ),
  );
  // A compiled program is one process. In a language whose servers fork, one that we do not know may be any number.
  const { project, service } = invocation;
  const runtime = runtimeOf(service.baseImage);
  const isCompiled = (stack: Stack) => /^(go|jvm|dotnet|elixir|other)$/.test(stack);
  const isOne = runtime ? isCompiled(runtime) : [...project.stacks].some(isCompiled);
  if (isOne && !missing) return workers(program);
  const why =
    missing ??
    (names[0]
      ? `its command, ${names[0].slice(0, 40)}, is not one that is known`
      : "no file gives its command");
  return workers(program, { processes: figure("unknown", placesOfCommand(program), why) });
}

async function runScript(
  text: string,
  literal: (text: string, offset: number) => Value,
  invocation: Invocation,
  deeper: (inner: Invocation) => Promise<Workers[]>,
): Promise<Workers[]> {
  const ways = launchesOf(text, literal, invocation, invocation.context);
  const outcomes = await Promise.all(
    ways.map(async (launches) =>
      (await Promise.all(launches.map((launch) => deeper({ ...invocation, ...launch })))).flat(),
    ),
  );
  const size = (groups: Workers[]) =>
    groups.reduce(
      (sum, { processes, threads }) =>
        sum + weight(processes.value) + Math.min(weight(combine(times, processes, threads).value), 1e6) / 1e7,
      0,
    );
  const [largest = [], ...others] = outcomes.sort((a, b) => size(b) - size(a));
  if (others.some((other) => other.length > 0 && size(other) !== size(largest))) {
    invocation.context.notes.assume(
      `The start script of ${invocation.service.name} tests something that no file tells, so its largest branch is counted.`,
    );
  }
  // An entrypoint that ends in `exec "$@"` with no arguments leaves the image's own command to run.
  if (largest.length > 0) return largest;
  if (ways.flat().length > 0) return [];
  const isOpen = /\$\{?@/.test(text) && invocation.argv.length === 0;
  if (isOpen)
    return deeper({
      ...invocation,
      argv: imageCommand(invocation).map((word) =>
        textOf(word) === "npm" ? scalar("node", word.from) : word,
      ),
    });
  const from = literal("", 0).from;
  return workers(invocation, {
    processes: figure("unknown", from, "its script starts no program that is known"),
  });
}
